"""What tests have made in the lab's project, as opposed to what was seeded."""

from typing import Any

from api import Session, wait_until


def servers(lab: Session) -> list[Any]:
    return list(lab.each("compute", "/servers/detail", "servers"))


def floating_ips(lab: Session) -> list[Any]:
    return list(lab.each("network", "/v2.0/floatingips", "floatingips"))


def ports(lab: Session) -> list[Any]:
    every = lab.each("network", "/v2.0/ports", "ports")
    return [port for port in every if not port["device_owner"].startswith("network:")]


def volumes(lab: Session) -> list[Any]:
    return list(lab.each("volumev3", "/volumes/detail", "volumes"))


def is_busy(server: Any) -> bool:
    return bool(server["status"] == "BUILD" or server["OS-EXT-STS:task_state"])


def settle(lab: Session) -> None:
    """Waits for work that goes on after its request was answered."""
    wait_until("servers", lambda: not any(is_busy(server) for server in servers(lab)))
    wait_until("volumes", lambda: not any(volume["status"].endswith("ing") for volume in volumes(lab)))


def empty(lab: Session) -> None:
    settle(lab)
    for listing, service, path in [
        (servers, "compute", "/servers"),
        (floating_ips, "network", "/v2.0/floatingips"),
        (ports, "network", "/v2.0/ports"),
        (volumes, "volumev3", "/volumes"),
    ]:
        for item in listing(lab):
            lab.call("DELETE", service, f"{path}/{item['id']}")
        settle(lab)
