#!/bin/sh
set -eu
echo "$*" >"$ProgramData/installer-arguments"
export root="$ProgramData/Salt Project/Salt"
mkdir -p "$root/conf/minion.d" "$root/conf/pki/minion"
printf 'root_dir: %s\nuser: %s\nid: golden-image\n' "$root" "$(id -un)" >"$root/conf/minion.d/image.conf"
cat >"$ProgramData/salt-minion" <<'SERVICE'
root="$ProgramData/Salt Project/Salt"
case $1 in
  start) (@MINION@) </dev/null >>"$HOME/log" 2>&1 & echo $! >"$root/pid" ;;
  stop) [ ! -e "$root/pid" ] || kill "$(cat "$root/pid")" 2>/dev/null || true ;;
esac
SERVICE
exit 0
