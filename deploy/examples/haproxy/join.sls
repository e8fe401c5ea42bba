{% set member = pillar["natron"] %}
add the member to HAProxy:
  cmd.script:
    - name: salt://haproxy/member.py
    - args: join {{ member.instance }} {{ member.address }}:{{ pillar.get("web_port", 80) }}
