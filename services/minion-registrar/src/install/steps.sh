#!/bin/sh
# What the registrar does as root on a machine: steps.sh STEP [ARGUMENT...]
#
# This file is in DIR/natron, where DIR holds the files that a deploy script expects. It runs on any
# POSIX shell, and every step may run again.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH
umask 022
exec </dev/null

here=$(dirname "$0")
dir=$(dirname "$here")
etc=/etc/salt
[ "$(uname)" != FreeBSD ] || etc=/usr/local/etc/salt
pki=$etc/pki/minion

have() { command -v "$1" >/dev/null 2>&1; }
has_unit() { [ -d /run/systemd/system ] && systemctl cat salt-minion.service >/dev/null 2>&1; }

# The processes of this machine's minion. One that is still starting has written no pid file yet.
# Minions in containers, and those with a config folder of their own, are not ours.
minion_pids() {
  if [ ! -d /proc/self ]; then
    pgrep -F /var/run/salt_minion.pid 2>/dev/null || pgrep -F /var/run/salt-minion.pid 2>/dev/null || true
    return
  fi
  for file in $(grep -l salt-minion /proc/[0-9]*/cmdline 2>/dev/null); do
    process=${file%/cmdline}
    if space=$(readlink "$process/ns/pid") && [ "$space" != "$(readlink /proc/self/ns/pid)" ]; then continue; fi
    command="$(tr '\0' ' ' 2>/dev/null <"$file") " || continue
    case $command in
      *[\ =]"$etc "*) ;;
      *" -c"* | *" --config-dir"*) continue ;;
    esac
    if echo "$command" | grep -Eq '^([^ ]*python[^ ]* +)?([^ ]*/)?salt-minion '; then echo "${process#/proc/}"; fi
  done
}

minion_runs() { [ -n "$(minion_pids)" ]; }
signal_minion() { for pid in $(minion_pids); do kill "-$1" "$pid" 2>/dev/null || true; done; }

stop_minion() {
  if has_unit; then
    systemctl stop salt-minion
  elif [ -x /etc/init.d/salt-minion ]; then
    /etc/init.d/salt-minion stop || true
  fi
  minion_runs || return 0
  echo 'stopping the minion that was running'
  signal_minion TERM
  for _ in 1 2 3 4 5; do
    sleep 1
    minion_runs || return 0
  done
  signal_minion KILL
}

start_minion() {
  if has_unit; then
    # Enabling makes systemd read all its units again, which the minion need not wait for.
    systemctl start salt-minion
    systemctl enable salt-minion
  elif minion_runs; then
    return 0
  elif [ -x /etc/init.d/salt-minion ]; then
    /etc/init.d/salt-minion start
  elif have salt-minion; then
    # The terminal hangs up when this step ends, perhaps before the daemon has left it.
    (trap '' HUP; salt-minion --daemon >"$here/daemon.log" 2>&1) || { cat "$here/daemon.log"; return 1; }
  else
    echo 'no salt-minion is installed: the deploy script must install one, or the image must have one'
    return 1
  fi
}

set_aside() { [ ! -e "$1" ] || mv -f "$1" "$1.before-natron"; }

# Drop-ins win over the main file, so their identity settings become comments. The rest stays in force.
silence_identity() {
  keys="^[\"']?(id|append_domain|master|master_port|master_type|master_finger|pki_dir)[\"']? *:"
  grep -Eq "$keys" "$1" || return 0
  echo "commenting out the identity settings in $1"
  cp -p "$1" "$1.before-natron"
  awk -v keys="$keys" '/^[^ #-]/ { stale = $0 ~ keys } { print (stale ? "# " : "") $0 }' "$1.before-natron" >"$1"
}

packages_are_locked() {
  for lock in /var/lib/dpkg/lock-frontend /var/lib/dpkg/lock /var/lib/apt/lists/lock /var/lib/rpm/.rpm.lock; do
    inode=$(stat -c %i "$lock" 2>/dev/null) || continue
    if grep -q ":$inode " /proc/locks 2>/dev/null; then return 0; fi
  done
  return 1
}

# cloud-init's own command takes long to start and looks seldom, so for the first seconds its result is watched.
await_cloud_init() {
  looks=0
  while [ -e /run/cloud-init/status.json ] && [ ! -s /run/cloud-init/result.json ] && [ $looks -lt 100 ]; do
    sleep 0.05 2>/dev/null || break
    looks=$((looks + 1))
  done
  if [ -s /run/cloud-init/result.json ]; then
    grep -q '"errors": \[\]' /run/cloud-init/result.json
  else
    cloud-init status --wait >/dev/null
  fi
}

# await_boot [BITS] makes the minion's key meanwhile. If that fails, `make_key` tries again and says why.
step_await_boot() {
  [ $# = 0 ] || step_make_key minion "$1" >/dev/null 2>&1 &
  # It fails when user data has failed, which need not keep the machine from being a minion.
  # Where it is installed but did not run at this boot, the wait would never end.
  if have cloud-init && [ -d /run/cloud-init ]; then
    await_cloud_init || echo 'cloud-init ended with errors: see /var/log/cloud-init-output.log'
  fi
  wait
}

step_await_packages() {
  while packages_are_locked; do sleep 1; done
}

step_has_minion() { have salt-minion || exit 3; }
step_is_baked() { [ "$(cat "$1" 2>/dev/null)" = "$2" ] || exit 3; }
step_is_linux() { [ "$(uname)" = Linux ] || exit 3; }

# Salt's own OpenSSL is newer than most systems', and makes a key in a third of the time.
make_key_with_salt() {
  /opt/saltstack/salt/bin/python3 -I - "$@" 2>/dev/null <<'PYTHON'
import sys
from pathlib import Path
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
stem, key = sys.argv[1], rsa.generate_private_key(65537, int(sys.argv[2]))
Path(stem + ".pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()))
Path(stem + ".pub").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
PYTHON
}

# make_key NAME BITS. It prints the public half. Where there is no openssl there is ssh-keygen, as we have come by SSH.
step_make_key() {
  umask 077
  key=$dir/$1
  if [ -s "$key.pub" ] || make_key_with_salt "$key" "$2"; then
    :
  elif have openssl; then
    openssl genrsa -out "$key.pem" "$2" 2>/dev/null
    openssl rsa -in "$key.pem" -pubout -out "$key.pub" 2>/dev/null
  else
    ssh-keygen -q -t rsa -b "$2" -m PEM -N '' -f "$key.pem"
    ssh-keygen -e -m PKCS8 -f "$key.pem.pub" >"$key.pub"
    rm "$key.pem.pub"
  fi
  cat "$key.pub"
}

# fill_in MARK FILE. A deploy script that asks for a key has a mark in its place.
step_fill_in() {
  awk -v mark="$1" -v file="$dir/$2" '
    BEGIN { while ((getline line <file) > 0) key = key line "\n" }
    { while ((at = index($0, mark)) > 0) $0 = substr($0, 1, at - 1) key substr($0, at + length(mark)); print }
  ' "$dir/deploy.sh" >"$here/filled"
  cat "$here/filled" >"$dir/deploy.sh"
  rm "$here/filled"
}

# Once all is uploaded. Deploy scripts move their files away, so a copy is kept for `settle`.
step_take_over() {
  [ "$(id -u)" != 0 ] || chown -R 0:0 "$dir"
  [ ! -e "$dir/deploy.sh" ] || chmod 700 "$dir/deploy.sh"
  for file in minion grains minion.pem minion.pub master_sign.pub; do
    [ ! -e "$dir/$file" ] || cp -p "$dir/$file" "$here/"
  done
}

# forget ID
step_forget() {
  stop_minion
  for file in "$etc"/minion.d/*.conf; do
    [ ! -f "$file" ] || silence_identity "$file"
  done
  set_aside "$etc/minion"
  [ ! -e "$here/grains" ] || set_aside "$etc/grains"
  rm -f "$pki/minion.pem" "$pki/minion.pub" "$pki/minion_master.pub" "$etc/minion.d/zz-natron-first-run.conf"
  mkdir -p "$etc/minion.d"
  printf %s "$1" >"$etc/minion_id"
}

# Natron makes the first state run itself, as a job that it can follow, and then removes this file.
step_hold_startup_states() {
  echo "startup_states: ''" >"$etc/minion.d/zz-natron-first-run.conf"
}

# put FILE PATH
step_put() {
  mkdir -p "$(dirname "$2")"
  cat "$here/$1" >"$2"
}

step_run() { sh "$here/$1"; }

# Does what the deploy script left undone, which on an image with a minion is everything.
step_settle() {
  if [ "$(cat "$pki/minion.pub" 2>/dev/null)" != "$(cat "$here/minion.pub")" ] || [ ! -e "$etc/minion" ]; then
    stop_minion
    mkdir -p "$pki"
    chmod 700 "$pki"
    rm -f "$pki/minion.pem" "$pki/minion.pub" "$pki/minion_master.pub"
    for file in minion grains; do
      [ ! -e "$here/$file" ] || cp -p "$here/$file" "$etc/"
    done
    for file in minion.pem master_sign.pub minion.pub; do
      [ ! -e "$here/$file" ] || cp -p "$here/$file" "$pki/"
    done
  fi
  start_minion
}

# Also removes the uploads of attempts that were cut short.
step_clean_up() {
  for upload in "${dir%-*}"-????????????????????????????????; do
    [ ! -e "$upload/natron/steps.sh" ] || rm -rf "$upload"
  done
}

# A step outlives a registrar that dies, and must end before its successor's next step begins.
# Daemons that a step starts must not inherit the lock.
if have flock && [ -w /var/run ]; then
  exec 9>/var/run/natron-enrolment.lock
  flock 9
fi
step=step_$1
shift
("$step" "$@") 9>&-
