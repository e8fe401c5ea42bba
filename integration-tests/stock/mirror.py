"""Serves FOLDER/HOST/PATH to stock guests, over HTTP and HTTPS: mirror.py FOLDER ADDRESS."""

import ssl
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class ByHost(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def translate_path(self, path: str) -> str:
        return super().translate_path(f"/{self.headers['Host']}{path}")


def main(folder: str, address: str) -> None:
    handler = partial(ByHost, directory=folder)
    plain, secure = (ThreadingHTTPServer((address, port), handler) for port in (80, 443))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{folder}/mirror.crt", f"{folder}/mirror.key")
    secure.socket = tls.wrap_socket(secure.socket, server_side=True)
    Thread(target=plain.serve_forever, daemon=True).start()
    secure.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
