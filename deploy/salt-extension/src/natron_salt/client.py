"""Runs `natron cloud`, whose JSON already has salt-cloud's shapes."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, Union

from salt.exceptions import (  # type: ignore[import-not-found]
    CommandExecutionError,
    SaltInvocationError,
)

Result = dict[str, Any]
Options = Mapping[str, Any]
Names = Union[str, Sequence[str]]

# Natron takes this for a profile with no settings, since `cloud.create` names none.
EMPTY_PROFILE = "no-profile"

_QUERIES = {
    "list_nodes": "--query",
    "list_nodes_min": "--query",
    "list_nodes_full": "--full-query",
    "list_nodes_select": "--select-query",
}

# What Salt's reactor adds to a call, and what only shapes salt-cloud's own run.
_WITHOUT_EFFECT = frozenset(
    {"name", "order", "state", "fun", "user", "parallel", "assume_yes"}
    | {"show_deploy_args", "update_bootstrap", "display_ssh_output"}
)


class Client:
    """One call's view of Natron. `context` is where Salt looks for the return code."""

    def __init__(self, opts: Options, context: MutableMapping[str, Any]) -> None:
        self._command = str(opts.get("natron_command") or "natron")
        self._config_dir = str(opts.get("natron_config_dir") or os.path.dirname(opts["conf_file"]))
        self._context = context

    def catalogue(self, kind: str, provider: str) -> Result:
        return self._read(f"--list-{kind}={provider}")

    def query(self, query_type: str) -> Result:
        if query_type not in _QUERIES:
            raise SaltInvocationError(f"query_type is one of {', '.join(_QUERIES)}")
        return self._read(_QUERIES[query_type])

    def profile(self, profile: str, names: Names, overrides: Options | None, options: Options) -> Result:
        flags, defaults = _split(options)
        settings = _public(overrides or {})
        if defaults:
            settings["defaults"] = defaults
        if not settings:
            return self._change(*flags, f"--profile={profile}", "--", *_list(names))
        machines = [{name: settings} for name in _list(names)]
        return self._apply({profile: machines}, flags)

    def create(self, provider: str, names: Names, settings: Options, options: Options) -> Result:
        settings = {**settings, "provider": provider}
        result = self.profile(EMPTY_PROFILE, names, settings, options)
        # The `cloud.present` state looks for an error at the top only.
        for outcome in list(result.values()):
            if isinstance(outcome, dict) and "Error" in outcome:
                result.setdefault("Error", outcome["Error"])
        if EMPTY_PROFILE in result.get("Error", ""):
            result["Error"] += (
                f"\nThis call uses an empty profile, which cloud.profiles must have: "
                f"`{EMPTY_PROFILE}: {{provider: {provider}}}`"
            )
        return result

    def map_run(self, path: str | None, options: Options, maps: Options) -> Result:
        flags, rest = _split(options)
        data, in_pillar = rest.pop("map_data", None), rest.pop("map_pillar", None)
        path = path or rest.pop("map", None)
        if rest:
            raise SaltInvocationError(f"set these in the map: {', '.join(rest)}")
        if path:
            return self._change(*flags, f"--map={path}")
        if data is None and in_pillar not in maps:
            raise SaltInvocationError("give a path, map_data, or a map_pillar that is under cloud:maps")
        return self._apply(maps[in_pillar] if data is None else data, flags)

    def destroy(self, names: Names, options: Options) -> Result:
        return self._change(*_flags_only(options), "--destroy", "--", *_list(names))

    def action(
        self,
        function: str | None,
        cloudmap: str | None,
        names: Names | None,
        provider: str | None,
        arguments: Options,
        options: Options,
    ) -> Result:
        """An action on machines or, given only a provider, one of its functions."""
        if not function or not (names or cloudmap or provider):
            raise SaltInvocationError("give a function, and machines or a provider")
        words = [f"{key}={_text(value)}" for key, value in _public(arguments).items()]
        flags = _flags_only(options)
        if not names and not cloudmap:
            return self._read(*flags, "-f", function, str(provider), "--", *words)
        flags += [f"--provider={provider}"] if provider else []
        flags += [f"--map={cloudmap}"] if cloudmap else []
        machines = _list(names) if names else []
        result, error = self._run(*flags, f"--action={function}", "--", *machines, *words)
        # The `cloud.profile` state takes any other answer to mean that the machine exists.
        if "Not Found" in result:
            result["Not Actioned/Not Running"] = result["Not Found"]
        if "Error" in result or (error and "Not Found" not in result):
            raise CommandExecutionError(error or str(result["Error"]))
        return result

    def instance(self, name: str, provider: str | None) -> Result | None:
        found = self.action("show_instance", None, [name], provider, {}, {})
        if "Not Found" in found:
            return None
        (drivers,) = found.values()
        (machines,) = drivers.values()
        (machine,) = machines.values()
        return dict(machine)

    def _apply(self, machines: Options, flags: Sequence[str]) -> Result:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".map") as file:
            # The first line turns Jinja off: these values are data, perhaps from an event.
            file.write("#!yaml\n" + json.dumps(machines, ensure_ascii=False, indent=1))
            file.flush()
            return self._change(*flags, f"--map={file.name}")

    def _read(self, *arguments: str) -> Result:
        result, error = self._run(*arguments)
        if error:
            raise CommandExecutionError(error)
        return result

    def _change(self, *arguments: str) -> Result:
        """Some machines may succeed where others fail, so a failure is part of the result."""
        result, error = self._run(*arguments)
        if error:
            self._context["retcode"] = 1
            outcomes = [result, *result.values()]
            if not any(isinstance(one, dict) and "Error" in one for one in outcomes):
                result["Error"] = error
        return result

    def _run(self, *arguments: str) -> tuple[Result, str | None]:
        """The result and, if the command failed, the end of what it said."""
        command = [self._command, "cloud", "--config-dir", self._config_dir]
        try:
            done = subprocess.run(
                [*command, "--out=json", "--yes", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                check=False,
            )
        except OSError as error:
            raise CommandExecutionError(
                f"cannot run {self._command}: {error.strerror}; "
                "install Natron, or set natron_command to its path"
            ) from error
        said = "\n".join(done.stderr.splitlines()[-20:])
        said = said or f"natron ended with status {done.returncode}"
        try:
            result = json.loads(done.stdout)
        except ValueError:
            return {}, said
        return result, said if done.returncode else None


def _list(names: Names) -> list[str]:
    # Salt's command line turns the name 42 into a number.
    several = names if isinstance(names, (list, tuple)) else str(names).split(",")
    listed = [str(name).strip() for name in several]
    if not listed or any(not name or "=" in name for name in listed):
        raise SaltInvocationError(f"these are not machine names: {names!r}")
    return listed


def _public(values: Options) -> Result:
    return {key: value for key, value in values.items() if not key.startswith("__")}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    if isinstance(value, (list, tuple)):
        plain = not any(isinstance(item, (dict, list)) for item in value)
        return ",".join(map(str, value)) if plain else json.dumps(value)
    return str(value)


def _split(options: Options) -> tuple[list[str], Result]:
    """salt-cloud's options as flags, and those that have no flag."""
    rest = {k: v for k, v in _public(options).items() if k not in _WITHOUT_EFFECT}
    flags = [] if rest.pop("deploy", True) else ["--no-deploy"]
    for switch in ("hard", "keep_tmp"):
        if rest.pop(switch, False):
            flags.append("--" + switch.replace("_", "-"))
    for option in ("location", "script_args"):
        if value := rest.pop(option, None):
            flags.append(f"--{option.replace('_', '-')}={value}")
    return flags, rest


def _flags_only(options: Options) -> list[str]:
    flags, rest = _split(options)
    if rest:
        raise SaltInvocationError(f"set these in the cloud file: {', '.join(rest)}")
    return flags
