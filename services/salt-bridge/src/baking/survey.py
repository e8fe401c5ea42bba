"""What a minion would get from this master now.

The master's `py` renderer runs this, and its result goes into the job cache. So of the pillar it returns only
digests that cannot be tested against a guess and, for a bake, the values that the builder is about to get.
"""

import hashlib
import hmac
import json
import posixpath
from pathlib import Path
from typing import Any

# The renderer overwrites the global `salt`.
from salt import version  # type: ignore[import-not-found]
from salt.fileserver import Fileserver  # type: ignore[import-not-found]
from salt.pillar import Pillar  # type: ignore[import-not-found]
from salt.utils.data import traverse_dict_and_list  # type: ignore[import-not-found]
from salt.utils.minions import get_minion_data  # type: ignore[import-not-found]

Mapping = dict[str, Any]


def run() -> Mapping:
    # The renderer puts both among this module's globals.
    opts, asked = globals()["__opts__"], json.loads(globals()["asked"])
    server = Fileserver(opts)
    if "minion" in asked:
        return {"fingerprint": fingerprint(opts, server, asked)}
    return reading(opts, server, asked)


def reading(opts: Mapping, server: Any, asked: Mapping) -> Mapping:
    pillar = compile_pillar(opts, asked["id"], asked["grains"], asked) if asked["pillar"] else {}
    absent = object()
    values = {key: traverse_dict_and_list(pillar, key, absent) for key in asked["pillar"]}
    values = {key: value for key, value in values.items() if value is not absent}
    digests = {name: file_digest(server, *name.split("/", 1)) for name in asked["files"]}
    ingredients = {
        "salt_version": version.__version__,
        "pillar": {key: keyed_digest(opts, repr(value)).hexdigest() for key, value in values.items()},
        "files": {name: digest for name, digest in digests.items() if digest},
        "folders": folder_digests(server, asked["files"]),
        "shadows": shadows(server, all_files(server) if asked["before_states"] else asked["files"]),
    }
    return {"ingredients": ingredients, "values": values if asked["before_states"] else {}}


def fingerprint(opts: Mapping, server: Any, asked: Mapping) -> str:
    _, grains, _ = get_minion_data(asked["minion"], opts)
    if not grains:
        raise LookupError("the master has no grains of this minion")
    digest = keyed_digest(opts, repr(compile_pillar(opts, asked["minion"], grains, asked)))
    for environment in [asked["saltenv"]] if asked["saltenv"] else sorted(server.envs()):
        for path in file_list(server, environment):
            digest.update(
                repr((environment, path, server.file_hash({"path": path, "saltenv": environment}))).encode()
            )
    return digest.hexdigest()


def keyed_digest(opts: Mapping, text: str) -> hmac.HMAC:
    return hmac.new(Path(opts["pki_dir"], "master.pem").read_bytes(), text.encode(), "sha256")


def compile_pillar(opts: Mapping, minion: str, grains: Mapping, asked: Mapping) -> Any:
    pillar = Pillar(opts, grains, minion, asked["saltenv"], pillarenv=asked["pillarenv"]).compile_pillar()
    if "_errors" in pillar:
        raise ValueError("the pillar does not render; the master's log says why")
    return pillar


def file_digest(server: Any, environment: str, path: str) -> str:
    found = server.find_file(path, environment).get("path")
    return hashlib.sha256(Path(found).read_bytes()).hexdigest() if found else ""


def file_list(server: Any, environment: str) -> list[str]:
    # The master keeps this list for 20 s, and a file that has just been added must count.
    server.clear_file_list_cache({"saltenv": environment, "fsbackend": ["roots"]})
    return sorted(server.file_list({"saltenv": environment}))


def all_files(server: Any) -> list[str]:
    return [f"{one}/{path}" for one in server.envs() for path in file_list(server, one)]


def shadows(server: Any, fetched: list[str]) -> list[str]:
    """Salt prefers `web.sls` to `web/init.sls`."""
    rivals = [f"{posixpath.dirname(name)}.sls" for name in fetched if name.endswith("/init.sls")]
    return [name for name in rivals if "/" in name and file_digest(server, *name.split("/", 1))]


def folder_digests(server: Any, fetched: list[str]) -> dict[str, str]:
    """A state can copy a whole folder, so a new file beside one that was fetched is a change."""
    folders = {
        posixpath.dirname(name) for name in fetched if not name.endswith(".sls") and name.count("/") > 1
    }
    environments = {folder.split("/")[0] for folder in folders}
    names = [
        f"{one}/{path}"
        for one in environments
        for path in file_list(server, one)
        if not path.endswith(".sls")
    ]
    listings = {folder: sorted(name for name in names if name.startswith(f"{folder}/")) for folder in folders}
    return {
        folder: hashlib.sha256(repr(listing).encode()).hexdigest() for folder, listing in listings.items()
    }
