"""A complete Natron client: provisions machines, follows their events and destroys them.

pip install nats-py msgpack
NATS_URL=nats://127.0.0.1:4222 python client.py PROFILE NAME...
"""

import asyncio
import os
import sys
import uuid

import msgpack  # type: ignore[import-untyped]
import nats


async def run(bus: nats.NATS, kind: str, **request: object) -> bool:
    """Sends one request, prints its events, and says whether it ended well."""
    job = uuid.uuid4().hex
    # The client chooses the job id, so it can subscribe before anything happens.
    events = await bus.subscribe(f"natron.v1.event.{job}.*")
    await bus.jetstream().publish(f"natron.v1.request.{kind}", msgpack.packb({"job": job, **request}))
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
