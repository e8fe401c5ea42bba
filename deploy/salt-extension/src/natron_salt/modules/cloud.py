"""The `cloud` execution functions, which the `cloud.*` states call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from natron_salt.client import Client
from natron_salt.options import Call, Names, Options, Result

# Salt's loader fills these in.
__opts__: Options
__context__: dict[str, Any]
__pillar__: Options

__func_alias__ = {"profile_": "profile"}


def _client(*options: Options | None) -> Client:
    pillar = __pillar__.get("cloud")
    pillar = pillar if isinstance(pillar, Mapping) else {}
    if not __opts__.get("natron_pillar", True):
        pillar = {"maps": pillar.get("maps")}
    return Client(__opts__, __context__, Call(pillar, *options))


def list_sizes(provider: str = "all") -> Result:
    """List a provider's sizes: `salt-call cloud.list_sizes my-ec2`."""
    return _client().catalogue("sizes", provider)


def list_images(provider: str = "all") -> Result:
    """List a provider's images: `salt-call cloud.list_images my-ec2`."""
    return _client().catalogue("images", provider)


def list_locations(provider: str = "all") -> Result:
    """List a provider's regions: `salt-call cloud.list_locations my-ec2`."""
    return _client().catalogue("locations", provider)


def query(query_type: str = "list_nodes") -> Result:
    """List machines: `salt-call cloud.query`."""
    return _client().query(query_type)


def full_query(query_type: str = "list_nodes_full") -> Result:
    """List machines, with all that the cloud says: `salt-call cloud.full_query`."""
    return _client().query(query_type)


def select_query(query_type: str = "list_nodes_select") -> Result:
    """List machines, with the fields in `query.selection`: `salt-call cloud.select_query`."""
    return _client().query(query_type)


def get_instance(name: str, provider: str | None = None) -> Result | None:
    """Describe a machine, or give None: `salt-call cloud.get_instance web1`."""
    return _client().instance(name, provider)


def has_instance(name: str, provider: str | None = None) -> bool:
    """Say whether a machine exists: `salt-call cloud.has_instance web1`."""
    return get_instance(name, provider) is not None


def profile_(
    profile: str,
    names: Names,
    vm_overrides: Options | None = None,
    opts: Options | None = None,
    **kwargs: Any,
) -> Result:
    """Create machines from a profile: `salt-call cloud.profile web web1,web2`."""
    return _client(opts, kwargs).profile(profile, names, vm_overrides)


def create(provider: str, names: Names, opts: Options | None = None, **kwargs: Any) -> Result:
    """Create machines without a profile: `salt-call cloud.create my-ec2 web1 image=ami-1 size=t3.small`."""
    return _client(opts).create(provider, names, kwargs)


def map_run(path: str | None = None, **kwargs: Any) -> Result:
    """Create what a map lacks, given its path, `map_data` or `map_pillar`."""
    return _client(kwargs.pop("opts", None), kwargs).map_run(path)


def destroy(names: Names) -> Result:
    """Destroy machines: `salt-call cloud.destroy web1,web2`."""
    return _client().destroy(names)


def action(
    fun: str | None = None,
    cloudmap: str | None = None,
    names: Names | None = None,
    provider: str | None = None,
    instance: str | None = None,
    **kwargs: Any,
) -> Result:
    """Run an action or a provider's function: `salt-call cloud.action stop instance=web1`."""
    return _client().action(fun, cloudmap, names or instance, provider, kwargs)
