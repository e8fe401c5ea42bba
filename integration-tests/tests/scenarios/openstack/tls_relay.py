"""Ends TLS on the first port, with server.crt and server.key, and passes the bytes to the second."""

import asyncio
import contextlib
import ssl
import sys


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)


async def relay(reader, writer):
    upper_reader, upper_writer = await asyncio.open_connection("127.0.0.1", sys.argv[2])
    await asyncio.gather(copy(reader, upper_writer), copy(upper_reader, writer))


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.crt", "server.key")
    server = await asyncio.start_server(relay, "127.0.0.1", sys.argv[1], ssl=context)
    print("listening", file=sys.stderr, flush=True)
    await server.serve_forever()


asyncio.run(main())
