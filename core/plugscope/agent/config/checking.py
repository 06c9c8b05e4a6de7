"""The JSON Schema of a config file, generated from the records; and checking and structuring by it."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Any

import jsonschema_rs
import msgspec
from attrs import asdict, frozen

from plugscope_api.lowlevel import suggest

from .located import Mistake, dotted, nearest, plain, require_text, shown, strings
from .records import Shared

if TYPE_CHECKING:
    from cattrs import Converter

_RESTRICTIONS = ("permissions", "tools", "policies", "enabled_providers", "disabled_providers", "disabled")
_MISPLACED = ("disallowedTools", "read", "write", "edit", "patch", "bash", "shell", "task", "external_directory")
_TYPES = {
    "string": "text", "integer": "a whole number", "number": "a number", "boolean": "true or false", "array": "a list",
}  # fmt: skip
_NEEDS = {"local": "command", "remote": "url"}


@frozen(kw_only=True)
class PluginItem:
    """`package` is a path, an installed name or a selector."""

    package: str
    options: Mapping[str, Any] | None = None
    required: bool = False


@frozen(kw_only=True)
class ConfigFile(Shared):
    """plugscope.json"""

    plugins: tuple[PluginItem, ...] = ()
    skills: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ()


def json_schema(*, closed: bool = False) -> dict[str, Any]:
    """Editors get the open one, since a file may also hold V1's keys and other programs'."""
    definitions = msgspec.json.schema(ConfigFile, schema_hook=lambda _: {"type": "string"})["$defs"]
    for name, definition in definitions.items():
        definition.pop("description", None)
        definition["properties"] = {
            "modelID" if key == "model_id" else key: _simplified(key, value)
            for key, value in definition["properties"].items()
            if (name, key) not in (("Rule", "source"), ("Rule", "trusted"), ("Policy", "source"))
        }
        if closed:
            definition["additionalProperties"] = False
    short_forms = {
        "PluginItem": "string",
        "ReferenceConfig": "string",
        "McpTimeout": "integer",
        "McpOAuthConfig": "boolean",
        "WebSearchConfig": "boolean",
    }
    for name, short in short_forms.items():
        definitions[name]["type"] = ["object", short]
    if not closed:  # normalising unpacks a list of tiers, and a list within that is a mistake
        definitions["CostConfig"]["type"] = ["object", "array"]
    root = definitions.pop("ConfigFile") | {"title": "plugscope.json"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **root, "$defs": definitions}


def _simplified(key: str, schema: dict[str, Any]) -> dict[str, Any]:
    """A null is the same as no value, and is gone before the check."""
    if key == "model":
        return {"type": ["string", "object"], "required": ["providerID", "model"]}
    schema = next((each for each in schema.get("anyOf", ()) if each != {"type": "null"}), schema)
    return {name: value for name, value in schema.items() if name != "default" or value not in (None, [], ())}


@cache
def _validator() -> Any:
    return jsonschema_rs.validator_for(json_schema(closed=True))


def check(document: dict[str, Any]) -> list[str]:
    """Take the keys that we do not use out of a normalised document, and return them. Raises Mistake."""
    unused: list[str] = []
    keys: dict[int, dict[str, str]] = {}
    for _, string in strings(document):
        require_text(string)
    faults = [*_validator().iter_errors(plain(document))]
    # A misspelt key explains a missing one, so those come first.
    for fault in sorted(faults, key=lambda fault: fault.schema_path[-1] != "additionalProperties"):
        steps, holder = _follow(document, fault.instance_path, keys)
        if fault.schema_path[-1] != "additionalProperties":
            raise Mistake(f"{dotted(steps)} {_wanted(fault, holder)}", nearest(document, steps))
        unexpected = {*fault.kind.unexpected}
        for key in [key for key in holder if key in unexpected]:
            _refuse_restriction(key, holder.pop(key), steps)
            unused.append(dotted((*steps, key)))
    for name, server in document.get("mcp", {}).get("servers", {}).items():
        if "type" in server and not server.get(needed := _NEEDS[server["type"]]):
            raise Mistake(f"the MCP server {shown(name)} is {server['type']}, so it needs a {needed}", name)
        if "type" not in server and server.keys() != {"disabled"}:
            raise Mistake(f'the MCP server {shown(name)} needs a type: "local" or "remote"', name)
    for name, reference in document.get("references", {}).items():
        if not isinstance(reference, dict) or ("path" in reference) == ("repository" in reference):
            raise Mistake(f"the reference {shown(name)} needs either a path or a repository", name)
    return sorted(unused)


def _follow(value: Any, path: list[str | int], known: dict[int, dict[str, str]]) -> tuple[list[str | int], Any]:
    steps: list[str | int] = []
    for step in path:
        if isinstance(value, dict) and id(value) not in known:
            known[id(value)] = {key: key for key in value}
        # The key itself, which knows how it was written. The validator takes the key "1" for an index.
        steps.append(known[id(value)][str(step)] if isinstance(value, dict) else step)
        value = value[steps[-1]]
    return steps, value


def _refuse_restriction(key: str, value: Any, steps: list[str | int]) -> None:
    holds_rules = not steps or steps[0] == "agents" or bool({"permissions", "policies"} & {*steps})
    close = get_close_matches(key.lower(), _RESTRICTIONS if holds_rules else ("disabled",), n=1, cutoff=0.8)
    if close or (holds_rules and key.strip() in _MISPLACED) or any(string == "deny" for _, string in strings(value)):
        known = _keys_at(steps)
        known += ["tools"] if "permissions" in known else []
        meant = [*close, *get_close_matches(key, ["agents", "action", "resource", "effect"], n=1), "permissions"]
        if hint := next((name for name in meant if name in known), None):
            advice = f"Did you mean {hint!r}?"
        elif steps[0] == "commands":
            advice = "A command has none of its own: give it an `agent` that has them."
        else:
            advice = f"The keys here are: {', '.join(known)}."
        raise Mistake(f"{dotted((*steps, key))} is not a known key, and it looks like a restriction. {advice}", key)


def _keys_at(steps: list[str | int]) -> list[str]:
    """The keys that the object at the end of these steps may have."""
    schema = root = json_schema()
    for step in steps:
        schema = schema.get("properties", {}).get(step) or schema.get("items") or schema["additionalProperties"]
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return [*schema["properties"]]


def _wanted(fault: Any, value: Any) -> str:
    """Never quotes the value, which may be secret."""
    match fault.schema_path[-1]:
        case "type":
            return f"must be {' or '.join(_TYPES.get(kind, 'an object') for kind in fault.kind.types)}"
        case "enum":
            options = fault.kind.options
            hint = suggest(value, options) if isinstance(value, str) and get_close_matches(value, options) else ""
            return f"must be {' or '.join(map(repr, options))}.{hint}"
        case "required":
            return f"needs {fault.kind.property!r}"
    return f"must be at least {fault.kind.limit}"


@cache
def _converter() -> Converter:
    from cattrs import Converter

    return Converter(use_alias=True, detailed_validation=False)


def structure(merged: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Shared`, from checked data."""
    return asdict(_converter().structure(plain(merged), Shared), recurse=False) if merged else {}
