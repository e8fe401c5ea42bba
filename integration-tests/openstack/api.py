"""A small client for the lab, independent of the code under test."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

# Catalogue type: name, port inside the lab, and path.
SERVICES = {
    "identity": ("keystone", 5000, "/v3"),
    "image": ("glance", 9292, ""),
    "placement": ("placement", 8778, ""),
    "network": ("neutron", 9696, ""),
    "volumev3": ("cinder", 8776, "/v3/%(project_id)s"),
    "compute": ("nova", 8774, "/v2.1"),
}


class ApiError(Exception):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request}: {status} {body}")
        self.status = status


def wait_until(what: str, done: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not done():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.5)


class Session:
    """One user's token for one project. Each password is the user's name and `-password`."""

    def __init__(self, auth_url: str, user: str, project: str) -> None:
        domain = {"id": "default"}
        login = {"name": user, "domain": domain, "password": f"{user}-password"}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": login}},
            "scope": {"project": {"name": project, "domain": domain}},
        }
        self.headers = {"OpenStack-API-Version": "compute 2.79,volume 3.0"}
        with self.open("POST", f"{auth_url}/auth/tokens", {"auth": auth}) as reply:
            self.headers["X-Auth-Token"] = reply.headers["X-Subject-Token"]
            token = json.load(reply)["token"]
        self.urls = {
            service["type"]: endpoint["url"]
            for service in token["catalog"]
            for endpoint in service["endpoints"]
            if endpoint["interface"] == "public"
        }

    @classmethod
    def from_environment(cls, user: str) -> "Session":
        clouds = Path(os.environ["NATRON_TEST_OPENSTACK"]).read_text()
        return cls(re.findall(r"auth_url: (\S+)", clouds)[0], user, "natron")

    def open(self, method: str, url: str, body: Any = None) -> Any:
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = Request(url, data, {**self.headers, "Content-Type": kind}, method=method)
        try:
            return build_opener(ProxyHandler({})).open(request, timeout=120)
        except HTTPError as error:
            raise ApiError(f"{method} {url}", error.code, error.read().decode()) from None

    def call(self, method: str, service: str, path: str, body: Any = None) -> Any:
        with self.open(method, self.urls[service] + path, body) as reply:
            return json.loads(reply.read() or "null")

    def get(self, service: str, path: str) -> Any:
        return self.call("GET", service, path)

    def create(self, service: str, path: str, kind: str, **fields: Any) -> str:
        made = self.call("POST", service, path, {kind: fields})[kind]
        return str(made.get("id"))

    def each(self, service: str, path: str, key: str) -> Iterator[Any]:
        url: str | None = self.urls[service] + path
        while url:
            with self.open("GET", url) as reply:
                page = json.load(reply)
            yield from page[key]
            url = next((link["href"] for link in page.get(f"{key}_links", []) if link["rel"] == "next"), None)
