"""A complete Natron client: provisions machines, follows their events and destroys them.

pip install nats-py msgpack
NATS_URL=nats://USER:PASSWORD@127.0.0.1:4222 python client.py PROFILE NAME...
"""

import asyncio
import os
import re
import sys
import uuid
from urllib.parse import unquote, urlsplit

import msgpack  # type: ignore[import-untyped]
import nats


def actor() -> str:
    """The end of a request's subject. Access rules go by it, and a locked-down bus holds each user to its own name."""
    url = urlsplit(os.environ["NATS_URL"])
    if not (url.username and url.password):
        return ""
    name = unquote(url.username).encode()
    return "." + re.sub(rb"^_|[^A-Za-z0-9_-]", lambda byte: b"=%02X" % byte[0][0], name).decode()


async def run(bus: nats.NATS, kind: str, **request: object) -> bool:
    """Sends one request, prints its events, and says whether it ended well."""
    job = uuid.uuid4().hex
    # The client chooses the job id, so it can subscribe before anything happens.
    events = await bus.subscribe(f"natron.v1.event.{job}.*")
    subject = f"natron.v1.request.{kind}{actor()}"
    await bus.jetstream().publish(subject, msgpack.packb({"job": job, **request}))
    async for message in events.messages:
        event = msgpack.unpackb(message.data)
        detail = event.get("error", {}).get("message") or event.get("step", "")
        print(event.get("machine", "job"), event["kind"], detail, flush=True)
        if event["kind"] == "finished":
            return bool(event["ok"])
    return False


async def main(profile: str, names: list[str]) -> bool:
    async with await nats.connect(os.environ["NATS_URL"]) as bus:
        created = await run(bus, "provision", profile=profile, names=names)
        return created and await run(bus, "destroy", names=names)


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main(sys.argv[1], sys.argv[2:])) else 1)
