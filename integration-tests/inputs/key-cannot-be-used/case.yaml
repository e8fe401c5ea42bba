about: The SSH key has a passphrase and there is no agent, which must be said before a machine is launched to use it on.
given: {salt: none}
steps:
  - ssh-keygen -q -t ed25519 -N not-a-real-passphrase -f ops.pem && chmod 600 ops.pem.pub
  - natron check | grep passphrase
  - natron create web web1 --dry-run 2>&1 | grep passphrase
  - natron plan slip.map 2>&1 | grep 'a public key'
  - salt-cloud -p web web1
right:
  exit: fail
  says: [has a passphrase]
  machines: {}
