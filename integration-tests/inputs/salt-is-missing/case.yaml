about: With no Salt on the host, each part that needs it is named, and nothing is launched.
given: {salt: none}
steps:
  - salt-cloud -y -m shards.map 2>&1 | grep 'renderer.*needs Salt'
  - salt-cloud -p web web1 2>&1 | grep 'sqlite3.*needs Salt'
  - natron check
right:
  exit: fail
  says: ['`py` renderer .* no `salt-call`', 'filter `difference` .* needs Salt', 'sdb driver `sqlite3` .* needs Salt']
  machines: {}
