about: A machine that is nowhere to be seen may be with the provider whose driver is not available, until that is skipped.
given: {machines: [web1], salt: none}
steps:
  - salt-cloud -y -d web1 2>&1 | grep basement
  - "! salt-cloud --list-sizes all"
  - "! salt-cloud -y -d -m rack.map"
  - "echo 'natron: {skip_providers: [basement]}' > cloud && salt-cloud -y -d -m rack.map && salt-cloud -Q && rm cloud"
  - salt-cloud -y -d vm7
right:
  exit: fail
  says: [cannot tell whether vm7 exists, basement, skip_providers]
  machines: {}
