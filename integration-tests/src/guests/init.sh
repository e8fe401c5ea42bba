# The first process of a guest: init.sh DISK SALT_VENV HOSTNAME privileged|rootless
#
# The guest's root is DISK. Of the host it sees only /usr and Salt, both read-only.
set -eu
[ $$ = 1 ] || { echo 'init.sh runs only as the first process of a new pid namespace' >&2; exit 2; }
disk=$1 salt=$2 name=$3 mode=$4
PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH

share() {
  mkdir -p "$disk$1"
  mount -n --bind "$1" "$disk$1"
  mount -n -o remount,bind,ro "$disk$1"
}

mount -n --bind "$disk" "$disk"
cd "$disk"
for folder in /usr /bin /sbin /lib /lib64; do
  if [ -L $folder ]; then ln -sfn "$(readlink $folder)" ".$folder"; elif [ -d $folder ]; then share $folder; fi
done
share "$salt"
share /etc/alternatives
mount -n --bind local-bin usr/local/bin
mount -n -t proc proc proc
mount -n --bind -o ro proc/sys proc/sys
mount -n -t tmpfs -o mode=755 tmpfs run
mount -n -t tmpfs -o mode=755 tmpfs dev
mkdir run/sshd run/cloud-init dev/pts
mkdir -m 1777 dev/shm run/lock
for device in null zero random urandom tty; do
  : >dev/$device
  mount -n --bind /dev/$device dev/$device
done
mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ln -sfn /run var/run
ln -sfn "$salt" opt/salt
hostname "$name"

mkdir -p .host
pivot_root . .host
cd /
umount -n -l /.host

if [ "$mode" = privileged ]; then
  chown -R 1000:1000 /home/*
  /usr/sbin/sshd -D -e &
else
  # With one user id to map, sshd cannot change user, so it starts as the one that logs in.
  unshare --map-user=1000 --map-group=1000 /usr/sbin/sshd -D -e &
fi
[ ! -e /etc/rc.local ] || sh /etc/rc.local </dev/null &

# Standard input closes however the test ends, and the namespace ends with this process.
exec 3<&0
cat <&3 >/dev/null &
wait $!
