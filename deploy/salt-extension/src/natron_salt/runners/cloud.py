"""The `cloud` runner, with the arguments and results that it had up to Salt 3007."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from salt.exceptions import CommandExecutionError  # type: ignore[import-not-found]

from natron_salt.client import Client, failed
from natron_salt.options import Call, Names, Options, Result

# Salt's loader fills these in.
__opts__: Options
__context__: dict[str, Any]


def _run(work: Callable[[Client], Result], *options: Options | None) -> Result:
    """Salt reports a runner's TypeError as a success, so none may escape, and no argument is required."""
    # The master's reactor keeps one context for all its calls.
    __context__["retcode"] = 0
    try:
        return work(Client(__opts__, __context__, Call(*options)))
    except (CommandExecutionError, TypeError) as error:
        return failed(__context__, {"Error": str(error)})


def list_sizes(provider: str = "all") -> Result:
    """List a provider's sizes: `salt-run cloud.list_sizes my-ec2`."""
    return _run(lambda client: client.catalogue("sizes", provider))


def list_images(provider: str = "all") -> Result:
    """List a provider's images: `salt-run cloud.list_images my-ec2`."""
    return _run(lambda client: client.catalogue("images", provider))


def list_locations(provider: str = "all") -> Result:
    """List a provider's regions: `salt-run cloud.list_locations my-ec2`."""
    return _run(lambda client: client.catalogue("locations", provider))


def query(query_type: str = "list_nodes") -> Result:
    """List machines: `salt-run cloud.query`."""
    return _run(lambda client: client.query(query_type))


def full_query(query_type: str = "list_nodes_full") -> Result:
    """List machines, with all that the cloud says: `salt-run cloud.full_query`."""
    return _run(lambda client: client.query(query_type))


def select_query(query_type: str = "list_nodes_select") -> Result:
    """List machines, with the fields in `query.selection`: `salt-run cloud.select_query`."""
    return _run(lambda client: client.query(query_type))


def profile(
    prof: str | None = None,
    instances: Names | None = None,
    opts: Options | None = None,
    **kwargs: Any,
) -> Result:
    """Create machines from a profile: `salt-run cloud.profile web web1,web2`."""
    prof, instances = prof or kwargs.get("profile"), instances or kwargs.get("names")
    overrides = kwargs.pop("vm_overrides", None)
    return _run(lambda client: client.profile(prof, instances, overrides), opts, kwargs)


def create(
    provider: str | None = None, instances: Names | None = None, opts: Options | None = None, **kwargs: Any
) -> Result:
    """Create machines without a profile: `salt-run cloud.create my-ec2 web1 image=ami-1 size=t3.small`."""
    return _run(lambda client: client.create(provider, instances, kwargs), opts)


def map_run(path: str | None = None, opts: Options | None = None, **kwargs: Any) -> Result:
    """Create what a map lacks: `salt-run cloud.map_run /etc/salt/web.map`."""
    return _run(lambda client: client.map_run(path), opts, kwargs)


def destroy(instances: Names | None = None, opts: Options | None = None) -> Result:
    """Destroy machines: `salt-run cloud.destroy web1,web2`."""
    return _run(lambda client: client.destroy(instances), opts)


def action(
    func: str | None = None,
    cloudmap: str | None = None,
    instances: Names | None = None,
    provider: str | None = None,
    instance: str | None = None,
    opts: Options | None = None,
    **kwargs: Any,
) -> Result:
    """Run an action or a provider's function: `salt-run cloud.action stop instance=web1`."""
    names = instances or instance
    return _run(lambda client: client.action(func, cloudmap, names, provider, kwargs), opts)


def fleet_list() -> Result:
    """List the fleets: `salt-run cloud.fleet_list`."""
    return _run(lambda client: client.fleet("ls"))


def fleet_show(name: str | None = None) -> Result:
    """Show a fleet and its machines: `salt-run cloud.fleet_show web`."""
    return _run(lambda client: client.fleet("show", name))


def fleet_plan(path: str | None = None) -> Result:
    """Show what a fleet file would change: `salt-run cloud.fleet_plan /etc/salt/web.fleet`."""
    return _run(lambda client: client.fleet("plan", path))


def fleet_apply(path: str | None = None) -> Result:
    """Roll a fleet file out: `salt-run cloud.fleet_apply /etc/salt/web.fleet`."""
    return _run(lambda client: client.fleet("apply", path, changes=True))


def fleet_scale(name: str | None = None, count: int | None = None) -> Result:
    """Change a fleet's count: `salt-run cloud.fleet_scale web 8`."""
    return _run(lambda client: client.fleet("scale", name, count, changes=True))


def fleet_pause(name: str | None = None) -> Result:
    """Pause a fleet: `salt-run cloud.fleet_pause web`."""
    return _run(lambda client: client.fleet("pause", name, changes=True))


def fleet_resume(name: str | None = None) -> Result:
    """Let a paused fleet go on: `salt-run cloud.fleet_resume web`."""
    return _run(lambda client: client.fleet("resume", name, changes=True))


def fleet_roll(
    name: str | None = None, state: str | None = None, reboot: bool = False, replace: bool = False
) -> Result:
    """Take a highstate, a state, a reboot or a replacement through a fleet: `salt-run cloud.fleet_roll web`."""
    flags = [f"--state={state}"] if state else []
    flags += [flag for flag, is_given in [("--reboot", reboot), ("--replace", replace)] if is_given]
    return _run(lambda client: client.fleet("roll", name, changes=True, options=flags))


def fleet_revisions(name: str | None = None) -> Result:
    """List a fleet's revisions: `salt-run cloud.fleet_revisions web`."""
    return _run(lambda client: client.fleet("revisions", name))


def fleet_rollback(name: str | None = None, to: int | None = None) -> Result:
    """Go back to the revision before, or to another: `salt-run cloud.fleet_rollback web to=3`."""
    flags = [] if to is None else [f"--to={to}"]
    return _run(lambda client: client.fleet("rollback", name, changes=True, options=flags))


def fleet_destroy(name: str | None = None) -> Result:
    """Destroy a fleet and its machines: `salt-run cloud.fleet_destroy web`."""
    return _run(lambda client: client.fleet("destroy", name, changes=True))
