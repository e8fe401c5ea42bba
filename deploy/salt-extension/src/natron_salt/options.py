"""What a call to Salt's cloud functions may carry besides its machines, sorted by what each part becomes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

from salt.exceptions import CommandExecutionError  # type: ignore[import-not-found]

Result = dict[str, Any]
Options = Mapping[str, Any]
Names = Union[str, Sequence[str]]

# What Salt's reactor and states add to a call, and what only shapes salt-cloud's own run.
_WITHOUT_EFFECT = frozenset(
    {"name", "names", "order", "state", "fun", "user", "profile", "parallel", "assume_yes"}
    | {"show_deploy_args", "update_bootstrap", "display_ssh_output"}
)

# Settings that are mappings, and that nobody would name a machine after.
_MAPPINGS = frozenset(
    {
        "tag",
        "volume_tags",
        "grains",
        "script_env",
        "file_map",
        "spot_config",
        "metadata_options",
        "launch_template",
    }
)


class Refusal(CommandExecutionError):  # type: ignore[misc]
    """A wrong call. Salt's own class for that is a TypeError, which its runners report as a success."""


class Call:
    """salt-cloud's options for one call. Of the `layers`, a later one wins."""

    def __init__(self, *layers: Options | None) -> None:
        rest: Result = {}
        self.providers: Result = {}
        self.profiles: Result = {}
        for layer in layers:
            given = public(mapping("opts", layer))
            # Salt's client takes more options under this key.
            given = {**mapping("kwargs", given.pop("kwargs", None)), **given}
            for alias, provider in mapping("providers", given.pop("providers", None)).items():
                self.providers[alias] = _provider(mapping(f"provider {alias}", provider))
            self.profiles.update(mapping("profiles", given.pop("profiles", None)))
            rest.update(given)

        self.map, self.map_data = rest.pop("map", None), rest.pop("map_data", None)
        self.map_pillar, self.maps = rest.pop("map_pillar", None), mapping("maps", rest.pop("maps", None))
        self.hard = bool(rest.pop("hard", False))
        if self.hard and not rest.get("enable_hard_maps", True):
            raise Refusal("`hard` needs `enable_hard_maps`, which this call turns off")
        location = rest.pop("location", None)
        self.search_flags = [f"--location={location}"] if location else []
        self.create_flags = self.search_flags + ([] if rest.pop("deploy", True) else ["--no-deploy"])
        # Natron takes those that describe a machine as if they were in the cloud file, and drops the others.
        self.defaults = {key: value for key, value in rest.items() if key not in _WITHOUT_EFFECT}


def _provider(settings: Result) -> Any:
    """Pillar has a provider's settings as a file does. `opts` has them under each driver's name."""
    if "driver" in settings or not all(isinstance(value, Mapping) for value in settings.values()):
        return settings
    return [{**entry, "driver": driver} for driver, entry in settings.items()]


def overrides_by_name(names: Sequence[str], overrides: Options | None) -> dict[str, Result]:
    """Salt 3007 takes overrides under each machine's name. Salt 3006 and the `cloud.profile` state give bare ones."""
    given = public(mapping("vm_overrides", overrides))
    keyed = {key: value or {} for key, value in given.items() if value is None or isinstance(value, Mapping)}
    own = {name: keyed[name] for name in names if name in keyed}
    shared = {key: value for key, value in given.items() if key not in own}
    if own and len(keyed) == len(given):
        # The other keys name the machines of other calls, which may well be called `master` or `minion`.
        shared = {key: value for key, value in shared.items() if key in _MAPPINGS}
    return {name: _merged(shared, own.get(name, {})) for name in names}


def _merged(under: Options, over: Options) -> Result:
    merged = dict(under)
    for key, value in over.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both else value
    return merged


def mapping(what: str, value: Any) -> Result:
    if value and not isinstance(value, Mapping):
        raise Refusal(f"{what} should be a mapping, not {type(value).__name__}")
    return {str(key): item for key, item in (value or {}).items()}


def public(values: Options) -> Result:
    return {key: value for key, value in values.items() if not key.startswith("__")}


def name_list(names: Names | None) -> list[str]:
    if names is None:
        raise Refusal("give the names of the machines")
    # Salt's command line turns the name 42 into a number.
    several = names if isinstance(names, (list, tuple)) else str(names).split(",")
    listed = [str(name).strip() for name in several]
    if not listed or any(not name or "=" in name for name in listed):
        raise Refusal(f"these are not machine names: {names!r}")
    return listed
