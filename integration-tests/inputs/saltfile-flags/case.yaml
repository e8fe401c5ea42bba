about: A Saltfile gives a map, consent and a region. The command line goes first, and other commands take only its folder.
given: {salt: none}
steps:
  - cd project && salt-cloud
  - cd project && salt-cloud -p web solo -L us-east-1
  - cd project && SALT_CONFIG_DIR=/nowhere natron check
  - cd project && ! salt-cloud -c /nowhere -Q
  - salt-cloud --saltfile project/Saltfile -m project/shop.map -d web2
  - cd project && ! SALT_SALTFILE=gone salt-cloud -Q
  - cd project && salt-cloud -Q
right:
  exit: 0
  says: ['"web1"', '"web2": "Absent"', 'did you mean `keep_tmp`']
  machines:
    web1: {region: us-west-2}
    solo: {region: us-east-1}
