"""Calls every route of the simulator with pydo, which refuses a status that the API does not document."""

import sys

from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.policies import HeadersPolicy
from pydo import Client

REQUIRED = """id name memory vcpus disk locked status created_at features backup_ids next_backup_window
              snapshot_ids image volume_ids size size_slug networks region tags"""

endpoint, token = sys.argv[1:]
# Its own policy sends a token only over TLS.
login = HeadersPolicy({"Authorization": f"Bearer {token}"})
do = Client(token, endpoint=endpoint, authentication_policy=login)

assert do.account.get()["account"]["team"]["uuid"]
first, second = do.images.list(), do.images.list(page=2)
assert len(first["images"]) == 20 and "page=2" in first["links"]["pages"]["next"]
assert len(second["images"]) == first["meta"]["total"] - 20 and not second["links"]

key = do.ssh_keys.create({"name": "ops", "public_key": "ssh-ed25519 AAAA"})["ssh_key"]
assert do.ssh_keys.list()["ssh_keys"] == [key]
wanted = {
    "region": do.regions.list()["regions"][0]["slug"],
    "size": do.sizes.list()["sizes"][0]["slug"],
    "image": second["images"][0]["id"],
    "vpc_uuid": do.vpcs.list()["vpcs"][0]["id"],
    "ssh_keys": [key["fingerprint"]],
}
droplet = do.droplets.create({**wanted, "name": "one"})["droplet"]
assert droplet["status"] == "new" and set(REQUIRED.split()) <= set(droplet)
assert len(do.droplets.create({**wanted, "names": ["two", "three"]})["droplets"]) == 2
try:
    do.droplets.create({**wanted, "names": list("abcdefghijk")})
    raise AssertionError("eleven names were accepted")
except HttpResponseError as error:
    assert error.status_code == 422
number = droplet["id"]
assert [found["id"] for found in do.droplets.list(name="ONE")["droplets"]] == [number]
assert do.droplets.list(type="gpus")["droplets"] == []
assert do.droplet_actions.list(number)["actions"][0]["status"] == "completed"
assert do.droplet_actions.post(number, {"type": "shutdown"})["action"]["type"] == "shutdown"

do.tags.create({"name": "web"})
do.tags.assign_resources("web", {"resources": [{"resource_id": str(number), "resource_type": "droplet"}]})
now = do.droplets.get(number)["droplet"]
assert (now["status"], now["tags"]) == ("off", ["web"])
do.tags.delete("web")
assert do.tags.list()["tags"] == []

domain = do.domains.list()["domains"][0]["name"]
record = do.domains.create_record(domain, {"type": "A", "name": "www", "data": "192.0.2.1"})["domain_record"]
assert do.domains.list_records(domain, name=f"www.{domain}", type="A")["domain_records"] == [record]
do.domains.delete_record(domain, record["id"])

address = do.reserved_ips.create({"region": wanted["region"]})["reserved_ip"]["ip"]
do.reserved_ips_actions.post(address, {"type": "assign", "droplet_id": number})
assert do.reserved_ips.get(address)["reserved_ip"]["droplet"]["id"] == number
do.reserved_ips.delete(address)
assert do.reserved_ips.list()["reserved_ips"] == []

do.ssh_keys.delete(key["id"])
do.droplets.destroy(number)
assert do.droplets.get(number)["id"] == "not_found"
