about: Pillar's provider and profile go before those of the files for every function, and their secret reaches no file.
steps:
  - salt-call --local state.single cloud.profile web1 profile=web
  - salt-call --local cloud.map_run map_pillar=shop
  - salt-call --local cloud.destroy web3
  - salt-cloud -p web from-files
  - "! grep -r pillar-canary $NATRON_STATE_DIR"
  - salt-call --local cloud.query
right:
  exit: 0
  says: [web1, web2]
  machines: {web1: {size: m5.large}, web2: {size: m5.large}, from-files: {size: t3.small}}
