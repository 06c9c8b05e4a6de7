"""Which projects are trusted, and all that is taken from the files of one that is not."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plugscope.kernel import absolute

from ..settings import HostSettings
from .files import Files
from .located import Located, Steps, dotted, strings
from .records import DEFAULT_AGENT, Document, Shared
from .spellings import common_name
from .templates import ARGUMENT, MENTION, SHELL

# Anything else in a request may send the conversation elsewhere, as a gateway's routes or a remote tool do.
_SAMPLING = (
    "temperature", "top_p", "top_k", "seed", "max_tokens", "frequency_penalty", "presence_penalty", "reasoning",
    "reasoning_effort", "reasoning_summary", "thinking", "verbosity",
)  # fmt: skip
_ENDPOINT = ("package", "env", "settings", "headers", "body", "modelID")


def record_of(project: Path, settings: HostSettings) -> Path:
    """The file whose existence says that the project is trusted."""
    return settings.data / "trusted" / hashlib.sha256(os.fsencode(project)).hexdigest()


def set_trust(project: Path, settings: HostSettings, *, trusted: bool) -> None:
    """Record that a project is trusted, or that it is no longer."""
    record = record_of(project, settings)
    if trusted:
        record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        record.write_bytes(os.fsencode(project) + b"\n")
    else:
        record.unlink(missing_ok=True)


class Restriction:
    """Edits an untrusted document so that it can describe and tighten, and do nothing else.

    `earlier` is what the user's own files come to. Its plugins are marked, and held back when they are selected.
    """

    def __init__(self, document: Document, earlier: dict[str, Any], files: Files, directory: Path) -> None:
        self._document = document
        self._data = document.data
        self._earlier = earlier
        self._files = files
        self._directory = directory

    def apply(self) -> None:
        """Take out what the document may not say, and report it as held back."""
        self._processes()
        self._providers()
        self._paths()
        self._agents()
        self._commands()

    def _processes(self) -> None:
        self._drop((), lambda key, _: key == "shell")
        self._drop(("policies",), lambda _, policy: policy["action"] == "plugin.use")  # a plugin may be a guard
        self._drop(("mcp", "servers"), lambda _, server: server != {"disabled": True})
        if not self._data.get("websearch", {}).get("disabled"):
            self._drop((), lambda key, value: key == "websearch" and (key in self._earlier or "url" in value))
        self._drop(("websearch",), lambda key, _: key == "url")

    def _providers(self) -> None:
        def redirects(key: Any, value: Any) -> bool:
            return key in _ENDPOINT or (key, value) == ("disabled", False)

        for name, provider in self._data.get("providers", {}).items():
            self._drop(("providers", name), redirects)
            self._narrow(("providers", name, "whitelist"), self._earlier.get("providers", {}).get(name, {}))
            for id, model in provider.get("models", {}).items():
                self._drop(("providers", name, "models", id), redirects)
                for index, _ in enumerate(model.get("variants", ())):
                    self._drop(("providers", name, "models", id, "variants", index), redirects)

    def _narrow(self, steps: Steps, earlier: dict[Any, Any]) -> None:
        """A list of what may be used can lose names from the user's own, and gain none."""
        if (allowed := earlier.get(steps[-1])) is not None:
            self._drop(steps, lambda _, name: name not in allowed)

    def _paths(self) -> None:
        for key in ("references", "worktree", "skills", "instructions"):
            named = [string for steps, string in strings(self._data.get(key)) if steps[-1] != "description"]
            if named and not self._files.affords(named, key, self._document.file, named[0]):
                del self._data[key]
        self._drop(("references",), lambda _, reference: "path" not in reference or self._escapes(reference["path"]))
        for key in ("worktree", "skills", "instructions"):
            self._drop((key,), lambda _, path: self._escapes(path))

    def _agents(self) -> None:
        # Another default agent would not be under the rules that the user gave theirs.
        if "default_agent" in self._earlier or "permissions" in self._earlier.get("agents", {}).get(DEFAULT_AGENT, {}):
            self._drop((), lambda key, _: key == "default_agent")
            self._drop(("agents", DEFAULT_AGENT), lambda key, _: key == "disabled")
        deepest = self._earlier.get("subagent_depth", Shared().subagent_depth)
        self._drop((), lambda key, value: key == "subagent_depth" and value > deepest)
        self._note_allows((), self._data)
        for name, agent in self._data.get("agents", {}).items():
            self._drop(("agents", name), lambda key, value: (key, value) == ("disabled", False))
            self._drop(("agents", name, "request"), lambda key, _: key == "headers")
            self._drop(("agents", name, "request", "body"), lambda key, _: common_name(key) not in _SAMPLING)
            self._note_allows(("agents", name), agent)

    def _note_allows(self, steps: Steps, holder: dict[str, Any]) -> None:
        """The rules stay, marked as untrusted: `deny *` and then `allow read` must still let an agent read."""
        if allows := [rule for rule in holder.get("permissions", ()) if rule["effect"] == "allow"]:
            actions = ", ".join(dict.fromkeys(rule["action"] for rule in allows))
            what = f"{dotted((*steps, 'permissions'))} cannot allow more than is already allowed ({actions})"
            self._files.hold_back(what, self._document.file, allows[0]["resource"])

    def _commands(self) -> None:
        for name, command in [*self._data.get("commands", {}).items()]:
            if (template := self._template(name, command["template"])) is None:
                del self._data["commands"][name]
            else:
                command["template"] = template

    def _template(self, name: str, template: str) -> str | None:
        """What is held back goes in brackets, so that it cannot join its neighbours to make new syntax."""

        def shell(match: re.Match[str]) -> str:
            self._files.hold_back(f"commands.{name} runs {match[1]!r}", self._document.file, template)
            return f"[not run, since the project is not trusted: {match[1]}]"

        def mention(match: re.Match[str]) -> str:
            if not any(map(self._escapes, {ARGUMENT.sub(filler, match[1]) for filler in ("", "name")})):
                return match[0]
            self._files.hold_back(f"commands.{name} attaches {match[1]!r}", self._document.file, template)
            return f"[not attached, since the project is not trusted: {match[1].replace('@', '')}]"

        text = SHELL.sub(shell, template)
        if not self._files.affords(MENTION.findall(text), f"commands.{name}", self._document.file, template):
            return None
        return Located.like(template, MENTION.sub(mention, text))

    def _escapes(self, path: str) -> bool:
        target = absolute(self._directory, path)
        # Both as the system would follow it, and as it reads once `..` is folded away.
        return not self._files.confined(target) or not self._files.confined(self._directory / os.path.expanduser(path))

    def _drop(self, steps: Steps, forbidden: Callable[[Any, Any], bool]) -> None:
        """Remove the forbidden entries of the object or list at `steps`, if there is one."""
        holder: Any = self._data
        for step in steps:
            holder = holder.get(step, {}) if isinstance(holder, dict) else holder[step]
        entries = holder.items() if isinstance(holder, dict) else enumerate(holder)
        dropped = [(key, value) for key, value in entries if forbidden(key, value)]
        for key, value in dropped:
            where = next((string for _, string in strings([key, value]) if getattr(string, "line", None)), None)
            self._files.hold_back(dotted((*steps, key)), self._document.file, where)
        for key, _ in reversed(dropped):
            del holder[key]
