#!/bin/sh
# Keeps user data away from the real metadata address and the internet.
for word; do
  case $word in
    http://127.0.0.1:*) ;;
    *://*) echo "curl: a guest reaches only loopback, not $word" >&2; exit 7 ;;
  esac
done
exec /usr/bin/curl "$@"
