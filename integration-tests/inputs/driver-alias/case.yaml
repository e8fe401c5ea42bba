about: A provider spells its driver `digital_ocean`, which salt-cloud still takes.
given: {cloud: digitalocean, keys: [key-3]}
steps:
  - chmod 600 ocean.pem
  - salt-cloud -p blog blog1
right:
  exit: 0
  machines: {blog1: {size: s-1vcpu-1gb}}
