#!/usr/bin/env python3
"""Adds a server to a running HAProxy, or removes one once its connections have ended. Either can be repeated."""

import csv
import socket
import sys
import time
from pathlib import Path

SOCKET = "/run/haproxy/admin.sock"
BACKEND = "web"
# Give HAProxy this folder with a second -f, after a file that ends in the backend, and members outlast its restarts.
MEMBERS = Path("/etc/haproxy/members")


def ask(command: str) -> str:
    with socket.socket(socket.AF_UNIX) as admin:
        admin.connect(SOCKET)
        admin.sendall(f"{command}\n".encode())
        return admin.makefile().read()


def statistics(name: str) -> dict[str, str] | None:
    rows = csv.DictReader(ask("show stat").removeprefix("# ").splitlines())
    return next((row for row in rows if (row["pxname"], row["svname"]) == (BACKEND, name)), None)


def join(name: str, address: str) -> None:
    MEMBERS.mkdir(parents=True, exist_ok=True)
    (MEMBERS / f"{name}.cfg").write_text(f"  server {name} {address}\n")
    answer = "" if statistics(name) else ask(f"add server {BACKEND}/{name} {address}")
    ask(f"enable server {BACKEND}/{name}")
    if not statistics(name):
        sys.exit(answer)


def leave(name: str) -> None:
    (MEMBERS / f"{name}.cfg").unlink(missing_ok=True)
    # HAProxy refuses to delete a server that still has a connection.
    while statistics(name):
        ask(f"disable server {BACKEND}/{name}")
        ask(f"del server {BACKEND}/{name}")
        time.sleep(0.2)


if __name__ == "__main__":
    if sys.argv[1] == "join":
        join(sys.argv[2], sys.argv[3])
    else:
        leave(sys.argv[2])
