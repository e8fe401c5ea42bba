about: Steps of an orchestration lack an argument, pass a wrong one, or fail for one machine, and each must count as failed.
given: {salt: 3007, machines: [web1]}
steps:
  - "! salt-run cloud.profile wbe web2"
  - salt-run state.orchestrate wrong
right:
  exit: fail
  says: ['Succeeded: 0', 'Failed: +4', give the names of the machines, opts should be a mapping, may not use sdb]
  machines: {}
