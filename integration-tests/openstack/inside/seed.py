"""Fills a new lab: `identity` once Keystone is up, `resources` once everything is."""

import base64
import sys

from api import SERVICES, Session

AUTH_URL = "http://controller.test:5000/v3"
# Nobody has the private half.
OPS_KEY = b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes(range(32))


def identity() -> None:
    admin = Session(AUTH_URL, "admin", "admin")
    roles = {role["name"]: role["id"] for role in admin.get("identity", "/roles")["roles"]}
    roles["service"] = admin.create("identity", "/roles", "role", name="service")
    users = {"admin": admin.get("identity", "/users?name=admin")["users"][0]["id"]}
    for user in ("natron", "service"):
        users[user] = admin.create("identity", "/users", "user", name=user, password=f"{user}-password")
    for name, grants in {
        "natron": [("natron", "member"), ("admin", "admin")],
        "service": [("service", "admin"), ("service", "service")],
    }.items():
        project = admin.create("identity", "/projects", "project", name=name)
        for user, role in grants:
            admin.call("PUT", "identity", f"/projects/{project}/users/{users[user]}/roles/{roles[role]}")

    for kind, (name, port, path) in SERVICES.items():
        if kind == "identity":
            continue
        service = admin.create("identity", "/services", "service", name=name, type=kind)
        endpoint = {
            "service_id": service,
            "region_id": "RegionOne",
            "url": f"http://controller.test:{port}{path}",
        }
        for interface in ("public", "internal"):
            admin.create("identity", "/endpoints", "endpoint", interface=interface, **endpoint)


def flavors_and_images(admin: Session) -> None:
    for name, vcpus, ram, disk in [
        ("m1.small", 1, 512, 10),
        ("m1.large", 4, 2048, 40),
        ("m1.impossible", 2000, 512, 10),
    ]:
        admin.create("compute", "/flavors", "flavor", name=name, vcpus=vcpus, ram=ram, disk=disk)
    for name in ("debian-12", "twin", "twin"):
        fields = {"name": name, "disk_format": "raw", "container_format": "bare", "visibility": "public"}
        image = admin.call("POST", "image", "/v2/images", fields)["id"]
        admin.call("PUT", "image", f"/v2/images/{image}/file", bytes(4096))


def networks(admin: Session, member: Session) -> None:
    def network(owner: Session, name: str, external: bool, **subnet: object) -> tuple[str, str]:
        made = owner.create(
            "network",
            "/v2.0/networks",
            "network",
            name=name,
            **({"router:external": True} if external else {}),
        )
        subnet.update(name=f"{name}-subnet", network_id=made, ip_version=4)
        return made, owner.create("network", "/v2.0/subnets", "subnet", **subnet)

    # Test guests listen on loopback addresses. Neutron allows those only without DHCP.
    public, _ = network(admin, "public", True, cidr="127.77.0.0/22", enable_dhcp=False)
    _, private = network(member, "private", False, cidr="10.10.0.0/22")
    # With no gateway, clients can tell that floating IPs belong on the other network.
    network(member, "backend", False, cidr="10.20.0.0/22", gateway_ip=None)
    router = member.create(
        "network", "/v2.0/routers", "router", name="router", external_gateway_info={"network_id": public}
    )
    member.call("PUT", "network", f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": private})

    for name, port in [("web", 80), ("ssh", 22)]:
        group = member.create("network", "/v2.0/security-groups", "security_group", name=name)
        rule = {"direction": "ingress", "protocol": "tcp", "port_range_min": port, "port_range_max": port}
        member.create(
            "network", "/v2.0/security-group-rules", "security_group_rule", security_group_id=group, **rule
        )


def resources() -> None:
    admin, member = Session(AUTH_URL, "admin", "admin"), Session(AUTH_URL, "natron", "natron")
    flavors_and_images(admin)
    networks(admin, member)
    key = f"ssh-ed25519 {base64.b64encode(OPS_KEY).decode()} ops"
    member.create("compute", "/os-keypairs", "keypair", name="ops", public_key=key)
    member.create("compute", "/os-server-groups", "server_group", name="spread", policy="soft-anti-affinity")


if __name__ == "__main__":
    {"identity": identity, "resources": resources}[sys.argv[1]]()
