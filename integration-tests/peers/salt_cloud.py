"""Runs the real salt-cloud against a simulated cloud: salt_cloud.py ENDPOINT ARGUMENT...

salt-cloud speaks only HTTPS to AWS's own host names. Here its requests go to ENDPOINT instead, signatures
unchanged, and the process can reach nothing beyond loopback and the stock guests.
"""

import os
import re
import socket
import sys
from typing import Any
from urllib.parse import urlsplit

import requests  # type: ignore[import-untyped, import-not-found, unused-ignore]

LOOK_UPS = ("socket.getaddrinfo", "socket.gethostby")


def is_local(host: object) -> bool:
    # Stock guests have addresses of their own, in a network namespace that leads nowhere else.
    is_guest = "STOCK_GUESTS" in os.environ and re.fullmatch(r"10(\.\d+){3}", str(host)) is not None
    return is_guest or re.fullmatch(r"127(\.\d+){3}", str(host)) is not None


def confine() -> None:
    def check(event: str, details: tuple[Any, ...]) -> None:
        if event in ("socket.connect", "socket.sendto"):
            peer, address = details[:2]
            if peer.family != socket.AF_UNIX and not is_local(address[0]):
                raise PermissionError(f"{address} is neither the simulator nor one of its guests")
        elif event.startswith(LOOK_UPS) and not is_local(details[0]):
            raise socket.gaierror(socket.EAI_NONAME, "names are not looked up here")

    sys.addaudithook(check)


def redirect_to(endpoint: str) -> None:
    class Redirect(requests.adapters.HTTPAdapter):  # type: ignore[misc, unused-ignore]
        def send(self, request: Any, *_: Any, **__: Any) -> Any:
            request.url = f"{endpoint}/?{urlsplit(request.url).query}"
            return super().send(request, timeout=60)

    setattr(requests.Session, "get_adapter", lambda *_, **__: Redirect())  # noqa: B010


def main() -> None:
    endpoint = sys.argv.pop(1)
    confine()
    redirect_to(endpoint)

    from salt.scripts import salt_cloud  # type: ignore[import-untyped, import-not-found, unused-ignore]

    sys.argv[0] = "salt-cloud"
    salt_cloud()


if __name__ == "__main__":
    main()
