# Written by Natron: makes this machine a Salt minion. It reports on the console, which no other
# machine can write to, and the master accepts no key but the one reported there.
set -eu
umask 022
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
metadata=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}/latest
etc=/etc/salt
pki=$etc/pki/minion

have() { command -v "$1" >/dev/null 2>&1; }
# EC2 reads the serial port, and /dev/console is that only where the kernel's last `console=` names it.
consoles='/dev/console /dev/ttyS0 /dev/ttyAMA0'
report() {
  for device in $consoles; do
    [ ! -w $device ] || printf '\n%s %s %s\n' "$mark" "$instance" "$*" 2>/dev/null >>$device || true
  done
}
step() { doing=$*; report step "$doing"; }
fail() { trap - EXIT; report failed "$*"; exit 1; }

ask() { curl -fsS --noproxy '*' --max-time 10 --retry 5 "$@"; }
look_up() {
  token=$(ask -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$metadata/api/token") &&
    ask -H "X-aws-ec2-metadata-token: $token" "$metadata/meta-data/$1"
}

by_launch_index() {
  [ -n "$launch_members" ] && index=$(look_up ami-launch-index) &&
    printf '%s\n' $launch_members | sed -n "$((index + 1))p" | grep .
}

has_unit() { [ -d /run/systemd/system ] && systemctl cat salt-minion.service >/dev/null 2>&1; }
minions() { pgrep -f '^([^ ]*python[^ ]* +)?([^ ]*/)?salt-minion( |$)'; }

stop_minion() {
  if has_unit; then systemctl stop salt-minion; fi
  while pids=$(minions); do
    kill -KILL $pids 2>/dev/null || true
    sleep 1
  done
}

start_minion() {
  if has_unit; then
    systemctl enable --now salt-minion
  elif ! minions >/dev/null; then
    salt-minion --daemon </dev/null >/dev/null 2>&1
  fi
}

# Drop-ins win over the main file, so their identity settings become comments.
silence_identity() {
  keys="^[\"']?(id|append_domain|master|master_port|master_type|master_finger|pki_dir)[\"']? *:"
  grep -Eq "$keys" "$1" || return 0
  cp -p "$1" "$1.before-natron"
  awk -v keys="$keys" '/^[^ #-]/ { stale = $0 ~ keys } { print (stale ? "# " : "") $0 }' "$1.before-natron" >"$1"
}

replace() {
  [ ! -e "$1" ] || mv -f "$1" "$1.before-natron"
  printf %s "$2" >"$1"
}

instance=$(look_up instance-id)
doing=starting
trap 'report failed "$doing ended with status $?"' EXIT

if [ -n "${id_before+set}" ]; then
  id=$id_before$instance$id_after
else
  # The members of a batch are tagged one by one after their launch, which can take minutes.
  step 'reading its name from its metadata'
  tries=0
  until id=$(look_up "tags/instance/$id_tag" 2>/dev/null || by_launch_index); do
    [ $((tries += 1)) -lt 600 ] || fail "its metadata has no tag $id_tag"
    sleep 1
  done
fi
case $id in '' | *[!A-Za-z0-9._-]*) fail "the tag $id_tag is not a minion id" ;; esac

step 'making its key'
stop_minion
mkdir -p "$etc/minion.d" "$pki"
chmod 700 "$pki"
rm -f "$pki/minion.pem" "$pki/minion.pub" "$pki/minion_master.pub"
have openssl || fail 'the image has no openssl'
(umask 277; openssl genrsa -out "$pki/minion.pem" "$keysize")
openssl rsa -in "$pki/minion.pem" -pubout -out "$pki/minion.pub"

step 'writing its settings'
for file in "$etc"/minion.d/*.conf; do
  [ ! -f "$file" ] || silence_identity "$file"
done
replace "$etc/minion" "id: '$id'
$minion_file"
printf %s "$id" >"$etc/minion_id"
printf %s "$first_run_settings" >"$etc/minion.d/$first_run_file"
[ -z "$grains_file" ] || replace "$etc/grains" "$grains_file"
[ -z "$master_sign_pub" ] || replace "$pki/master_sign.pub" "$master_sign_pub"

if [ -n "$bootstrap_command" ]; then
  step 'downloading bootstrap-salt.sh'
  script=$(mktemp)
  remedy='set `bootstrap_script_url` to a copy that the machine can reach'
  curl -fsSL --retry 5 -o "$script" "$bootstrap_url" || fail "could not download $bootstrap_url (curl: $?); $remedy"
  [ -z "$bootstrap_sha256" ] || [ "$(sha256sum <"$script")" = "$bootstrap_sha256  -" ] ||
    fail "$bootstrap_url has the wrong SHA-256; $remedy"
  step "running bootstrap-salt.sh from $bootstrap_url"
  sh -c "$bootstrap_command" natron "$script" </dev/null
  rm -f "$script"
fi
have salt-minion || fail 'the image has no salt-minion: name a release to install, as in `script_args: stable 3007`'

step 'starting the minion'
start_minion
trap - EXIT
digest=$(grep -v '^-' "$pki/minion.pub" | sha256sum)
key="key $id ${digest%% *} $(grep -v '^-' "$pki/minion.pub" | tr -d '\n')"
# Twice, since the kernel can print in the middle of a line.
report "$key"
report "$key"

# A group may stop its member before the console is read, and a start empties that.
each_boot=/var/lib/cloud/scripts/per-boot
if [ -n "${id_before+set}" ] && [ -d $each_boot ]; then
  cat >$each_boot/natron-key <<END
#!/bin/sh
for device in $consoles; do
  [ ! -w \$device ] || printf '\\n%s\\n' '$mark $instance $key' 2>/dev/null >>\$device || true
done
END
  chmod 700 $each_boot/natron-key
fi
