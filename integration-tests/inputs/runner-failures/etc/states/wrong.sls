no names:
  salt.runner:
    - name: cloud.destroy

wrong options:
  salt.runner:
    - name: cloud.profile
    - prof: web
    - instances: web2
    - opts: quickly

a secret for an event:
  salt.runner:
    - name: cloud.profile
    - prof: web
    - instances: web2
    - vm_overrides: {tag: {Note: 'sdb://env/HOME'}}

one of two:
  salt.runner:
    - name: cloud.destroy
    - instances: [web1, nobody]
