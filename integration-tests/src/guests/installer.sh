#!/bin/sh
# Stands in for bootstrap-salt.sh, which needs the internet. It takes the same flags and, like the
# original, keeps existing files unless told -F, and never removes the old master's key.
set -eu
echo "$*" >/var/log/installer-arguments
force= master= syndic= start=yes
while getopts c:FKMNPSXk: flag; do
  case $flag in
    c) files=$OPTARG ;;
    F) force=yes ;;
    M) master=yes ;;
    S) syndic=yes ;;
    N | X) start= ;;
  esac
done

place() {
  [ -e "$files/$1" ] || return 0
  [ -e "$2/$1" ] && [ ! "$force" ] || cp "$files/$1" "$2/$1"
}

if [ "$master" ]; then
  echo 'Installing salt-master'
  ln -sf /opt/salt/bin/salt-master /opt/salt/bin/salt /usr/local/bin/
  mkdir -p /etc/salt/pki/master
  place master /etc/salt
  place master.pem /etc/salt/pki/master
  place master.pub /etc/salt/pki/master
  nohup salt-master --daemon </dev/null >/dev/null 2>&1
fi

echo 'Installing salt-minion'
ln -sf /opt/salt/bin/salt-minion /opt/salt/bin/salt-call /usr/local/bin/
mkdir -p /etc/salt/pki/minion
place minion /etc/salt
place grains /etc/salt
place minion.pem /etc/salt/pki/minion
place minion.pub /etc/salt/pki/minion
[ ! "$start" ] || nohup salt-minion --daemon </dev/null >/dev/null 2>&1
[ ! "$syndic" ] || nohup /opt/salt/bin/salt-syndic --daemon </dev/null >/dev/null 2>&1
echo 'Salt installed'
