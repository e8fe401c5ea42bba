# Takes from a builder all that makes it one machine. The caller sets `mark_file` and `recipe`.
set -eu
PATH=$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
have() { command -v "$1" >/dev/null 2>&1; }
has_systemd() { [ -d /run/systemd/system ]; }

# The minion must still report on this job. So it goes on with a copy of each folder in memory, and the disk's own
# folder is cleaned underneath: in_memory FOLDER PATH...
in_memory() {
  folder=$1
  shift
  [ -d "$folder" ] || return 0
  copy=$(mktemp -d /run/natron-wipe.XXXXXX)
  mkdir "$copy/disk" "$copy/memory"
  mount -t tmpfs tmpfs "$copy/memory"
  cp -a "$folder/." "$copy/memory/"
  mount --bind "$folder" "$copy/disk"
  mount --make-private "$copy/disk"
  mount --bind "$copy/memory" "$folder"
  for path; do (cd "$copy/disk" && rm -rf ./$path); done
}

rm -rf /var/cache/salt/minion/files /var/cache/salt/minion/extrn_files
in_memory /etc/salt natron-builder pki/minion minion minion_id grains minion.d/_schedule.conf 'minion.d/zz-natron-*'
in_memory /var/cache/salt minion
in_memory /var/log/salt '*'
# With no settings it would call whichever host is named `salt`. Enrolment enables it again.
if has_systemd; then systemctl disable salt-minion 2>/dev/null || true; fi

if have cloud-init && [ -d /run/cloud-init ]; then
  # The keys of this launch, which cloud-init gives each instance anew.
  cloud-init query v1.public_ssh_keys | grep -Eo 'AAAA[A-Za-z0-9+/=]+' >/run/natron-launch-keys || true
  for file in /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys; do
    [ -f "$file" ] && [ -s /run/natron-launch-keys ] || continue
    others=$(grep -v -F -f /run/natron-launch-keys "$file" || true)
    printf '%s' "${others:+$others
}" >"$file"
  done
  cloud-init clean --logs
elif has_systemd; then
  # Without cloud-init, nothing else would make new host keys.
  cat >/etc/systemd/system/natron-host-keys.service <<'UNIT'
[Unit]
Description=Make the SSH host keys that this machine lacks
Before=ssh.service sshd.service

[Service]
Type=oneshot
ExecStart=/usr/bin/ssh-keygen -A

[Install]
WantedBy=multi-user.target
UNIT
  systemctl enable natron-host-keys.service
fi
rm -f /etc/ssh/ssh_host_*

rm -rf /var/lib/dbus/machine-id /var/lib/dhcp/*.leases /var/log/journal/?*
# Each of these is written again as the machine stops.
in_memory /var/lib/systemd random-seed credential.secret
if [ -e /etc/machine-id ]; then
  umount /etc/machine-id 2>/dev/null || true
  : >/etc/machine-id
fi

printf %s "$recipe" >"$mark_file"
sync
