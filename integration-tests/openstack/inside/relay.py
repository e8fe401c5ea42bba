"""Runs a command in a network with no way out, and relays free ports of the host's loopback to its APIs.

The command finds them in PUBLIC_PORTS, as INNER:OUTER pairs.
"""

import asyncio
import ctypes
import os
import socket
import sys
from contextlib import closing, suppress
from functools import partial

from api import SERVICES

CLONE_NEWNET = 0x40000000


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()


async def relay(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        answers, requests = await asyncio.open_connection("127.0.0.1", port)
        with closing(requests):
            await asyncio.gather(copy(reader, requests), copy(answers, writer))


async def serve(listeners: dict[int, socket.socket]) -> int:
    for port, listener in listeners.items():
        await asyncio.start_server(partial(relay, port), sock=listener, backlog=1024)
    ports = " ".join(f"{port}:{listener.getsockname()[1]}" for port, listener in listeners.items())
    command = await asyncio.create_subprocess_exec(*sys.argv[1:], env={**os.environ, "PUBLIC_PORTS": ports})
    return await command.wait()


def main() -> int:
    # A socket stays in the network that it was made in. asyncio sets TCP_NODELAY only if the protocol is named.
    listeners = {port: socket.socket(proto=socket.IPPROTO_TCP) for _, port, _ in SERVICES.values()}
    for listener in listeners.values():
        listener.bind(("127.0.0.1", 0))
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    return asyncio.run(serve(listeners))


if __name__ == "__main__":
    sys.exit(main())
