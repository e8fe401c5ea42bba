remove the member from HAProxy:
  cmd.script:
    - name: salt://haproxy/member.py
    - args: leave {{ pillar["natron"].instance }}
    - timeout: 240
