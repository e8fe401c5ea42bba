#!/bin/sh
# sudo for a guest made without root, where setuid has no effect: a nested user namespace makes the caller root.
prompt= interactive=yes
while :; do
  case $1 in
    -n) interactive=; shift ;;
    -p) prompt=$2; shift 2 ;;
    -S | -H | --) shift ;;
    *) break ;;
  esac
done
if grep -q requiretty /etc/sudoers && [ ! -t 0 ]; then
  echo 'sudo: sorry, you must have a tty to run sudo' >&2
  exit 1
fi
while [ -e /etc/sudo-password ]; do
  [ "$interactive" ] || { echo 'sudo: a password is required' >&2; exit 1; }
  printf %s "$prompt" >&2
  read -r answer || exit 1
  [ "$answer" != "$(cat /etc/sudo-password)" ] || break
  echo 'Sorry, try again.' >&2
done
HOME=/root exec unshare --map-root-user "$@"
