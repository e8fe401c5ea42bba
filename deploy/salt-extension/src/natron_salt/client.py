"""Runs `natron cloud`, whose JSON already has salt-cloud's shapes."""

from __future__ import annotations

import errno
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from salt.exceptions import CommandExecutionError  # type: ignore[import-not-found]

from natron_salt.options import Call, Names, Options, Refusal, Result, name_list, overrides_by_name, public

# Natron takes this for a profile with no settings, since `cloud.create` names none.
EMPTY_PROFILE = "no-profile"

_QUERIES = {
    "list_nodes": "--query",
    "list_nodes_min": "--query",
    "list_nodes_full": "--full-query",
    "list_nodes_select": "--select-query",
}


class Client:
    """One call's view of Natron. `context` is where Salt looks for the return code."""

    def __init__(self, opts: Options, context: MutableMapping[str, Any], call: Call) -> None:
        self._command = str(opts.get("natron_command") or "natron")
        self._config_dir = str(opts.get("natron_config_dir") or os.path.dirname(opts["conf_file"]))
        self._cache_dir = str(opts["cachedir"])
        self._context = context
        self._call = call

    def catalogue(self, kind: str, provider: str) -> Result:
        return self._list(f"--list-{kind}={provider}")

    def query(self, query_type: str) -> Result:
        if query_type not in _QUERIES:
            raise Refusal(f"query_type is one of {', '.join(_QUERIES)}")
        return self._list(_QUERIES[query_type])

    def profile(self, profile: str | None, names: Names | None, overrides: Options | None) -> Result:
        if not profile:
            raise Refusal("give the name of a profile")
        return self._create(profile, overrides_by_name(name_list(names), overrides))

    def create(self, provider: str | None, names: Names | None, settings: Options) -> Result:
        if not provider:
            raise Refusal("give the name of a provider")
        settings = {**public(settings), "provider": provider}
        result = self._create(EMPTY_PROFILE, dict.fromkeys(name_list(names), settings))
        # The `cloud.present` state looks for an error at the top only.
        for outcome in list(result.values()):
            if isinstance(outcome, dict) and "Error" in outcome:
                result.setdefault("Error", outcome["Error"])
        return result

    def map_run(self, path: str | None) -> Result:
        call = self._call
        flags = ["--hard"] if call.hard else []
        if path or call.map:
            return self._apply_file(str(path or call.map), flags)
        if call.map_data is not None:
            return self._apply(call.map_data, flags)
        if not isinstance(call.map_pillar, str) or call.map_pillar not in call.maps:
            raise Refusal("give a path, map_data, or a map_pillar that is under cloud:maps")
        return self._apply(call.maps[call.map_pillar], flags)

    def destroy(self, names: Names | None) -> Result:
        return self._change(*self._call.search_flags, "--destroy", "--", *name_list(names))

    def action(
        self,
        function: str | None,
        cloudmap: str | None,
        names: Names | None,
        provider: str | None,
        arguments: Options,
    ) -> Result:
        """An action on machines or, given only a provider, one of its functions."""
        if not function or not (names or cloudmap or provider):
            raise Refusal("give a function, and machines or a provider")
        given = public(arguments)
        given = {**(given.pop("kwargs", None) or {}), **given}
        location = given.pop("location", None)
        flags = [f"--location={location}"] if location else list(self._call.search_flags)
        words = [f"{key}={_text(value)}" for key, value in given.items()]
        if not names and not cloudmap:
            result, error = self._run(*flags, "-f", function, str(provider), "--", *words)
            if error:
                raise CommandExecutionError(error)
            return result
        flags += [f"--provider={provider}"] if provider else []
        flags += [f"--map={cloudmap}"] if cloudmap else []
        machines = name_list(names) if names else []
        result, error = self._run(*flags, f"--action={function}", "--", *machines, *words)
        # The `cloud.profile` state takes any other answer to mean that the machine exists.
        if "Not Found" in result:
            result["Not Actioned/Not Running"] = result["Not Found"]
        if "Error" in result or (error and "Not Found" not in result):
            raise CommandExecutionError(error or str(result["Error"]))
        return result

    def instance(self, name: str, provider: str | None) -> Result | None:
        found = self.action("show_instance", None, [name], provider, {})
        if "Not Found" in found:
            return None
        (drivers,) = found.values()
        (machines,) = drivers.values()
        (machine,) = machines.values()
        return dict(machine)

    def fleet(self, verb: str, *words: Any, changes: bool = False, options: Sequence[str] = ()) -> Result:
        """One of `natron fleet`'s commands."""
        if any(word is None for word in words):
            raise Refusal(f"fleet_{verb} lacks an argument")
        flags = ["--yes"] if changes else []
        result, error = self._natron("fleet", verb, *flags, *options, "--", *map(str, words))
        return failed(self._context, {**result, "Error": error}) if error else result

    def _create(self, profile: str, machines: Mapping[str, Options]) -> Result:
        if self._call.defaults or any(machines.values()):
            return self._apply({profile: machines}, [])
        return self._change(*self._call.create_flags, f"--profile={profile}", "--", *machines)

    def _apply(self, machines: Any, flags: Sequence[str]) -> Result:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".map") as file:
            # The first line turns Jinja off: these values are data, perhaps from an event.
            file.write("#!yaml\n" + _data(machines))
            file.flush()
            return self._apply_file(file.name, [*flags, "--no-owner"])

    def _apply_file(self, path: str, flags: Sequence[str]) -> Result:
        arguments = [*flags, *self._call.create_flags, f"--map={path}"]
        if not self._call.defaults:
            return self._change(*arguments)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            file.write(_data(self._call.defaults))
            file.flush()
            return self._change(*arguments, f"--defaults={file.name}")

    def _list(self, *arguments: str) -> Result:
        """What could be listed is returned beside the error, if there is any of it."""
        result, error = self._run(*arguments)
        if error and not result:
            raise CommandExecutionError(error)
        return failed(self._context, {**result, "Error": error}) if error else result

    def _change(self, *arguments: str) -> Result:
        """Some machines may succeed where others fail, so a failure is part of the result."""
        result, error = self._run(*arguments)
        if not error:
            return result
        if not any(isinstance(one, dict) and "Error" in one for one in [result, *result.values()]):
            result["Error"] = error
        return failed(self._context, result)

    def _run(self, *arguments: str) -> tuple[Result, str | None]:
        return self._natron("cloud", "--yes", *arguments)

    def _natron(self, command: str, *arguments: str) -> tuple[Result, str | None]:
        """The result and, if the command failed, the end of what it said."""
        try:
            done = subprocess.run(
                [self._command, command, "--config-dir", self._config_dir, "--out=json", *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                check=False,
                env=self._environment(),
            )
        except OSError as error:
            remedy = "install Natron, or set natron_command to its path"
            if error.errno == errno.E2BIG:
                remedy = "pillar may hold 128 KiB of providers and profiles; move some into files"
            raise CommandExecutionError(f"cannot run {self._command}: {error.strerror}; {remedy}") from error
        said = "\n".join(done.stderr.splitlines()[-20:])
        said = said or f"natron ended with status {done.returncode}"
        try:
            result = json.loads(done.stdout)
        except ValueError:
            return {}, said
        return result, said if done.returncode else None

    def _environment(self) -> dict[str, str]:
        # A Saltfile is for the command line, and Salt's functions do not read one.
        environment = {**os.environ, "SALT_SALTFILE": ""}
        if self._call.providers or self._call.profiles:
            # Services that are running already cannot see these, so the call gets a private stack that can.
            pillar = {"providers": self._call.providers, "profiles": self._call.profiles}
            environment["SALT_CLOUD_PILLAR"] = json.dumps(pillar, default=_as_text)
            state = environment.get("NATRON_STATE_DIR") or self._cache_dir
            environment["NATRON_STATE_DIR"] = os.path.join(state, "natron-pillar")
            environment.pop("NATS_URL", None)
        return environment


def failed(context: MutableMapping[str, Any], result: Result) -> Result:
    """Marks a failure for all who look: jobs read the context, and `salt-run` and `module.run` the result."""
    context["retcode"] = 1
    return {**result, "retcode": 1}


def _data(values: Any) -> str:
    # Natron would resolve it, as it does in the operator's files, and an event must not be able to read a secret.
    if _has_address(values):
        raise Refusal("the values of a call may not use sdb; put the address in a profile")
    return json.dumps(values, ensure_ascii=False, indent=1, default=_as_text)


def _has_address(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(map(_has_address, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_has_address, value))
    return _as_text(value).startswith("sdb://")


def _as_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return json.dumps(value)
    if isinstance(value, (list, tuple)):
        plain = not any(isinstance(item, (dict, list)) for item in value)
        return ",".join(map(str, value)) if plain else json.dumps(value)
    return str(value)
