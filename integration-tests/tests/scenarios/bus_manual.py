"""Follows docs/bus.md with nats-py alone, on a locked-down bus with access rules. bus_api.rs sets that up."""

import asyncio
import json
import os
import re
import sys
from pathlib import Path

import msgpack
import nats

MANUAL = Path(sys.argv[1]).read_text()


async def ask(bus, subject, question):
    reply = json.loads((await bus.request(subject, question.encode(), timeout=60)).data)
    assert "ok" in reply, (subject, question, reply)
    return reply["ok"]


async def run_example(bus):
    """The request at the top of the page, and the headers of its events."""
    events = await bus.subscribe(re.search(r"^nats sub '(.*)'", MANUAL, re.MULTILINE)[1])
    subject, body = re.search(r"^nats request (\S+) '(.*)'", MANUAL, re.MULTILINE).groups()
    await bus.request(subject, body.encode(), timeout=60)
    async for message in events.messages:
        event, headers = msgpack.unpackb(message.data), message.headers
        assert (headers["ce-specversion"], headers["ce-datacontenttype"]) == ("1.0", "application/msgpack")
        assert (headers["ce-type"], headers["ce-time"]) == (f"natron.{event['kind']}", event["time"])
        assert headers["ce-source"] == f"/natron/jobs/{event['job']}" and headers["ce-id"]
        assert headers.get("ce-subject") == event.get("machine")
        if event["kind"] == "finished":
            assert event["ok"], event
            return


async def ask_every_query(bus):
    """Each row has a question as JSON, and then names fields of the reply or of its items."""
    rows = re.findall(
        r"^\| `([a-z-]+)` \| `(\{.*?\})`.*? \| (.*) \|$", MANUAL.split("## Queries")[1], re.MULTILINE
    )
    assert len(rows) == 16, rows
    for name, question, described in rows:
        reply = await ask(bus, f"natron.v1.query.{name}", question)
        assert isinstance(reply, list) == described.startswith("A list"), (name, reply)
        first = reply[0] if isinstance(reply, list) else reply
        for field in re.findall(r"`(\w+)`", described.split(". ")[0]):
            assert field in first, (name, field, first)


async def list_services(bus):
    inbox = await bus.subscribe(bus.new_inbox())
    await bus.publish("$SRV.PING", reply=inbox.subject)
    names = {json.loads((await inbox.next_msg(60)).data)["name"] for _ in range(12)}
    assert {"natron-coordinator", "natron-ec2-executor", "natron-reactor"} < names and len(names) == 12, names

    # nats-py's own types refuse a reply that lacks a field.
    from nats.micro.service import ServiceInfo, ServiceStats

    async def about_coordinator(verb):
        return json.loads((await bus.request(f"$SRV.{verb}.natron-coordinator", timeout=60)).data)

    info = ServiceInfo.from_dict(await about_coordinator("INFO"))
    stats = ServiceStats.from_dict(await about_coordinator("STATS"))
    assert info.id == stats.id and re.fullmatch(r"\d+\.\d+\.\d+", info.version)
    assert {one.subject: one.num_requests for one in stats.endpoints}["natron.v1.request.>"] > 0


async def main():
    async with await nats.connect(os.environ["NATS_URL"]) as bus:
        await run_example(bus)
        await ask_every_query(bus)
        await list_services(bus)


asyncio.run(main())
