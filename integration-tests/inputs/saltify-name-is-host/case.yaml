about: With no `ssh_host`, the operator's name for an existing host is its address, in a map and beside a profile alike.
given: {cloud: files, hosts: [127.0.0.21, 127.0.0.22], salt: none}
steps:
  - natron check rack.map
  - salt-cloud -y -m rack.map & salt-cloud -p racked 127.0.0.22; wait
right:
  reached: [127.0.0.21, 127.0.0.22]
