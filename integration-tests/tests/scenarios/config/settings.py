"""Prints every setting that salt-cloud reads, as far as its source and its defaults show."""

import ast
import json
import pathlib

import salt.config
import salt.utils.parsers

ROOT = pathlib.Path(salt.__file__).parent
FILES = [
    *ROOT.glob("cloud/*.py"),
    *ROOT.glob("cloud/clouds/*.py"),
    ROOT / "utils/cloud.py",
    ROOT / "utils/aws.py",
]
HOLDERS = {"vm_", "opts", "__opts__", "self.opts", "self.config", "provider", "prov_dict", "provider_details"}
HOLDERS |= {"profile_details", "vm_config", "get_configured_provider()"}


def key_read_by(node):
    if isinstance(node, ast.Call) and node.args:
        holder, _, function = ast.unparse(node.func).rpartition(".")
        if function == "get_cloud_config_value" or (function == "get" and holder in HOLDERS):
            return node.args[0]
    if (
        isinstance(node, ast.Subscript)
        and isinstance(node.ctx, ast.Load)
        and ast.unparse(node.value) in HOLDERS
    ):
        return node.slice
    is_test = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn))
    return node.left if is_test and ast.unparse(node.comparators[0]) in HOLDERS else None


keys = {*salt.config.DEFAULT_CLOUD_OPTS, *salt.config.DEFAULT_MASTER_OPTS, *salt.config.VALID_OPTS}
keys |= {option.dest for option in salt.utils.parsers.SaltCloudParser()._get_all_options() if option.dest}
for file in FILES:
    found = map(key_read_by, ast.walk(ast.parse(file.read_text())))
    keys |= {key.value for key in found if isinstance(key, ast.Constant) and isinstance(key.value, str)}
print(json.dumps(sorted(key for key in keys if key[0].isalpha())))
