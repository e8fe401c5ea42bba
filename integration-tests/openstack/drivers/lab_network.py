"""Does at once what agents would report later: binds ports, and brings floating IPs up."""

from typing import Any

from neutron_lib.callbacks import events, registry, resources  # type: ignore[import-not-found]
from neutron_lib.plugins import constants, directory  # type: ignore[import-not-found]
from neutron_lib.plugins.ml2.api import MechanismDriver  # type: ignore[import-not-found]


class Driver(MechanismDriver):  # type: ignore[misc]
    connectivity = "l2"

    def initialize(self) -> None:
        for event in (events.AFTER_CREATE, events.AFTER_UPDATE):
            registry.subscribe(self.report_floating_ip, resources.FLOATING_IP, event)

    def bind_port(self, context: Any) -> None:
        context.set_binding(
            context.segments_to_bind[0]["id"], "other", {"port_filter": True}, status="ACTIVE"
        )

    def report_floating_ip(self, *_: Any, payload: Any) -> None:
        routers, context = directory.get_plugin(constants.L3), payload.context.elevated()
        attached = routers.get_floatingip(context, payload.resource_id)["port_id"]
        routers.update_floatingip_status(context, payload.resource_id, "ACTIVE" if attached else "DOWN")
