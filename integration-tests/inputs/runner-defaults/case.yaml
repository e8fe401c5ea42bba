about: The runner's options are the weakest layer of settings, and overrides may be shared, by name, or for other machines.
given: {salt: 3006, machines: [old]}
steps:
  - "salt-run cloud.map_run shop.map 'opts={userdata_file: boot.sh, size: t3.nano, timeout: 5, display_ssh_output: False}' 'kwargs={location: us-west-2}'"
  - "salt-run cloud.profile web master,web3 'vm_overrides={tag: {Team: a}, master: {tag: {Role: m}}}'"
  - "salt-run cloud.profile web web4 'vm_overrides={web4: {size: c5.large}, master: {size: m5.large}}'"
  - "salt-run cloud.destroy old 'opts={delete_sshkeys: True, deploy: False}'"
right:
  exit: 0
  machines:
    web1: {size: t3.small, region: us-west-2, user_data: "echo hello\n"}
    master: {tags: {Team: a, Role: m}}
    web3: {tags: {Team: a}}
    web4: {size: c5.large}
