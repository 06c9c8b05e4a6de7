"""From every form that a file may use, V1's included, to the one V2 form.

A value of the wrong type passes through untouched, for the schema to refuse.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from .located import Located, Mistake
from .merging import merge
from .spellings import COMMON_OPTIONS, common_name

Data = dict[str, Any]
ACTIONS = {
    "bash": "shell", "task": "subagent", "write": "edit", "patch": "edit", "apply_patch": "edit",
    "list_mcp_resources": "opencode_list_mcp_resources", "read_mcp_resource": "opencode_read_mcp_resource",
}  # fmt: skip


def normalise(document: Data) -> Data:
    """A file's data in the V2 form. Raises Mistake."""
    data = _without_nulls(document)
    _gather_rules(data)
    _name_model(data)
    for key, convert in (("mode", _primary), ("agent", _agent), ("agents", _agent)):
        _apply(data, key, _each(convert))
    for old, new, convert in (("command", "commands", _command), ("provider", "providers", _provider)):
        _apply(data, old, _each(convert))
        _apply(data, new, _each(convert))
    for old in ("agent", "mode"):
        _move(data, old, data, "agents", ("agents",))
    for old in ("plugin", "command", "provider", "reference"):
        _move(data, old, data, f"{old}s", (f"{old}s",))
    _apply(data, "plugins", lambda items: [*map(_plugin, items)] if isinstance(items, list) else items)
    _apply(data, "skills", _skills)
    _apply(data, "mcp", _mcp)
    _apply(data, "references", _each(_reference))
    _apply(data, "websearch", lambda value: {"disabled": not value} if isinstance(value, bool) else value)
    _apply(data, "compaction", _compaction)
    _experimental(data)
    _apply(data, "policies", lambda items: [*map(_policy, items)] if isinstance(items, list) else items)
    return data


def _experimental(data: Data) -> None:
    if not isinstance(data.get("experimental"), dict):
        return
    experimental = data["experimental"] = _without_nulls(data["experimental"])
    _move(experimental, "policies", data, "policies", ("policies",))
    _move(experimental, "subagent_depth", data, "subagent_depth")
    if (milliseconds := experimental.pop("mcp_timeout", None)) is not None:
        mcp = _inner(data, "mcp")
        mcp["timeout"] = dict.fromkeys(("catalog", "execution"), milliseconds) | _inner(mcp, "timeout")
    if not experimental:
        del data["experimental"]


def _record(edit: Callable[[Data], None]) -> Callable[[Any], Any]:
    """Makes a function that edits an object into one that converts any value."""

    @wraps(edit)
    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            edit(value := _without_nulls(value))
        return value

    return convert


@_record
def _agent(agent: Data) -> None:
    _rename(agent, prompt="system", disable="disabled", maxSteps="steps")
    _gather_rules(agent)
    _name_model(agent)
    if "options" in agent:
        _move(agent, "options", _inner(agent, "request"), "body")
    for key in [*agent]:
        if common_name(str(key)) in (*COMMON_OPTIONS, "reasoning", "thinking", "thinkingConfig", "include"):
            _move(agent, key, _inner(_inner(agent, "request"), "body"), key)


def _primary(agent: Any) -> Any:
    return {**_agent(agent), "mode": "primary"} if isinstance(agent, dict) else agent


@_record
def _command(command: Data) -> None:
    _rename(command, subtask="subagent")
    _name_model(command)


@_record
def _provider(provider: Data) -> None:
    _endpoint(provider)
    _apply(provider, "models", _each(_model))
    if isinstance(provider.get("blacklist"), list):
        models = _inner(provider, "models")
        for name in provider.pop("blacklist"):
            _inner(models, str(name))["disabled"] = True


@_record
def _model(model: Data) -> None:
    if isinstance(model.get("provider"), dict):
        model |= model.pop("provider")
    _rename(model, id="modelID")
    _endpoint(model)
    for old, new in (("tool_call", "tools"), ("structured_output", "structuredOutput")):
        if old in model:
            _move(model, old, _inner(model, "capabilities"), new)
    _move(model, "modalities", model, "capabilities")
    if isinstance(variants := model.get("variants"), dict):
        model["variants"] = [
            {"id": id, "settings": _variant(settings)}
            for id, settings in variants.items()
            if not (isinstance(settings, dict) and settings.get("disabled"))
        ]
    if isinstance(prices := model.get("cost"), list):  # the first is the usual one, and the rest are for long requests
        usual, *tiers = prices or [None]
        model["cost"] = {**usual, "tiers": tiers} if tiers and isinstance(usual, dict) else usual
    if model.get("cost") is None:
        model.pop("cost", None)
    _apply(model, "cost", _cost)


@_record
def _variant(settings: Data) -> None:
    settings.pop("disabled", None)


@_record
def _cost(cost: Data) -> None:
    _apply(cost, "cache", lambda cache: _without_nulls(cache) if isinstance(cache, dict) else cache)
    for kind in ("read", "write"):
        if f"cache_{kind}" in cost:
            _move(cost, f"cache_{kind}", _inner(cost, "cache"), kind)
    if isinstance(over := cost.pop("context_over_200k", None), dict):
        cost.setdefault("tiers", [{**over, "tier": {"size": 200_000}}])
    _apply(cost, "tiers", lambda tiers: [*map(_cost, tiers)] if isinstance(tiers, list) else tiers)


def _endpoint(data: Data) -> None:
    _rename(data, npm="package")
    if isinstance(data.get("options"), dict):
        for key in ("headers", "body"):
            _move(_inner(data, "options"), key, data, key)
    _rename(data, options="settings")
    if "api" in data:
        _move(data, "api", _inner(data, "settings"), "baseURL")


@_record
def _mcp(mcp: Data) -> None:
    servers = {}
    for name, value in [*mcp.items()]:
        # V1 has no `servers` or `timeout` key, but may have a server of either name.
        is_server = isinstance(value, dict) and any(isinstance(value.get(k), str | bool) for k in ("type", "enabled"))
        if is_server or name not in ("servers", "timeout"):
            servers[name] = mcp.pop(name)
    mcp["servers"] = servers | _inner(mcp, "servers")
    _apply(mcp, "timeout", _timeout)
    _apply(mcp, "servers", _each(_server))


@_record
def _server(server: Data) -> None:
    _apply(server, "enabled", lambda enabled: not enabled if isinstance(enabled, bool) else enabled)
    _rename(server, enabled="disabled")
    _apply(server, "timeout", _timeout)
    _apply(server, "oauth", lambda oauth: {"disabled": not oauth} if isinstance(oauth, bool) else _oauth(oauth))
    for key in ("environment", "headers"):  # an unquoted {env:PORT} is a number
        _apply(server, key, _each(_text))
    _apply(server, "command", lambda words: [*map(_text, words)] if isinstance(words, list) else words)


@_record
def _oauth(oauth: Data) -> None:
    _rename(oauth, clientId="client_id", clientSecret="client_secret")
    _rename(oauth, callbackPort="callback_port", redirectUri="redirect_uri")


@_record
def _policy(policy: Data) -> None:
    """`integration.use` of `mcp:name` is an older spelling of `mcp.use` of `name`."""
    if policy.get("action") == "integration.use" and isinstance(resource := policy.get("resource"), str):
        kind, colon, name = resource.partition(":")
        if colon and kind in ("mcp", "skill", "plugin"):
            policy.update(action=f"{kind}.use", resource=Located.like(resource, name))


def _text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, int | float) else value


def _timeout(value: Any) -> Any:
    return dict.fromkeys(("startup", "catalog", "execution"), value) if isinstance(value, int | float) else value


@_record
def _compaction(compaction: Data) -> None:
    _rename(compaction, reserved="buffer")
    if "preserve_recent_tokens" in compaction:
        _move(compaction, "preserve_recent_tokens", _inner(compaction, "keep"), "tokens")


def _plugin(item: Any) -> Any:
    match item:
        case str():
            return {"package": item}
        case [package, options]:
            return {"package": package, "options": options}
        case dict():
            return _without_nulls(item)
    return item


def _skills(skills: Any) -> Any:
    if isinstance(skills, dict) and skills.keys() <= {"paths", "urls"}:
        return [item for items in skills.values() for item in (items if isinstance(items, list) else [items])]
    return skills


def _reference(value: Any) -> Any:
    if isinstance(value, str):
        return {"path" if value.startswith((".", "~", "/")) else "repository": value}
    return value


def _name_model(data: Data) -> None:
    """To `provider/model#variant`."""
    match data.get("model"):
        case {"providerID": str(provider), "model": str(name), **rest}:
            data["model"], variant = _joined(provider, "/", name), rest.get("variant")
        case dict():
            raise Mistake('model must be "provider/model", or have providerID and model', _key(data, "model"))
        case str(name) if "#" not in name:
            variant = data.pop("variant", None)
        case _:
            return
    if variant is not None:
        data["model"] = _joined(data["model"], "#", variant if isinstance(variant, str) else str(variant))


def _joined(first: str, mark: str, second: str) -> Located:
    return Located.like(second if getattr(second, "unresolved", None) else first, f"{first}{mark}{second}")


def _gather_rules(data: Data) -> None:
    rules: list[Any] = []
    if (tools := _key(data, "tools")) is not None:
        switches = data.pop(tools)
        if not isinstance(switches, dict) or not all(isinstance(on, bool) for on in switches.values()):
            raise Mistake("tools must map each tool's name to true or false, as in `write: false`", tools)
        rules += (_rule(name, Located.like(name, "*"), "allow" if on else "deny") for name, on in switches.items())
    for key in filter(None, (_key(data, "permission"), _key(data, "permissions"))):
        written = data.pop(key)
        if isinstance(written, list):
            rules += map(_listed_rule, written)
            continue
        for action, value in (written if isinstance(written, dict) else {Located.like(key, "*"): written}).items():
            by_resource = value if isinstance(value, dict) else {Located.like(action, "*"): value}
            rules += (_rule(action, resource, effect) for resource, effect in by_resource.items())
    if rules:
        data["permissions"] = rules


def _rule(action: str, resource: str, effect: Any) -> Any:
    return _listed_rule({"action": action, "resource": resource}) | {Located.like(resource, "effect"): effect}


@_record
def _listed_rule(rule: Data) -> None:
    if isinstance(action := rule.get("action"), str) and action in ACTIONS:
        rule["action"] = Located.like(action, ACTIONS[action])


def _without_nulls(data: Data) -> Data:
    return {key: value for key, value in data.items() if value is not None}


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda named: {name: convert(v) for name, v in named.items()} if isinstance(named, dict) else named


def _apply(data: Data, key: str, convert: Callable[[Any], Any]) -> None:
    if key in data:
        data[key] = convert(data[key])


def _key(data: Data, name: str) -> str | None:
    """The key itself, which knows its line."""
    return next((key for key in data if key == name), None)


def _inner(data: Data, name: str) -> Data:
    """The object under a key, safe to edit."""
    if not isinstance(data.setdefault(name, {}), dict):
        raise Mistake(f"{name} must be an object", _key(data, name))
    inner = data[name] = dict(data[name])
    return inner


def _move(source: Data, old: str, target: Data, new: str, steps: tuple[str, ...] = ("",)) -> None:
    """Where both are given, the V2 value comes later."""
    if (key := _key(source, old)) is not None:
        value = source.pop(old)
        if new in target and type(value) is not type(target[new]) and isinstance(value, dict | list):
            raise Mistake(f"{old} and {new} are both given, in forms that cannot be joined", key)
        target[Located.like(key, new)] = merge(value, target[new], steps) if new in target else value


def _rename(data: Data, **names: str) -> None:
    for old, new in names.items():
        _move(data, old, data, new)
