"""Catalog: one set of offered tools, as a model in Code Mode sees it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from itertools import chain, zip_longest
from keyword import iskeyword
from math import log
from typing import TypeVar

from attrs import evolve

from plugscope.kernel import Entry
from plugscope_api import Namespace, ToolSpec

from ....models.sizes import CHARACTERS_A_TOKEN
from ....text import safe_names
from .signatures import signature

A = TypeVar("A")

FOUND = 8
_GUIDE = """\
Run a Python script that calls the tools below. You get back only what it prints and the value of its last expression \
or `return`, so filter and combine results in the script.
Call a tool as `await tools.name(argument=value)`, and several at once with `await asyncio.gather(...)`. Objects are \
dicts. A call that fails raises RuntimeError. The script has no files, network or packages, only part of the standard \
library (such as json, re, math and datetime), and keeps nothing between runs."""


class Function:
    """A tool as a script sees it."""

    def __init__(self, name: str, spec: ToolSpec, entry: Entry) -> None:
        self.name = name
        self.spec = spec
        self.group: str = entry.record.namespace or ""
        self.output = None if entry.prepared.output is None else entry.prepared.output.output_json

    @cached_property
    def signature(self) -> str:
        return signature(self.name, self.spec, self.output)


class Catalog:
    """`shown` is what the model is offered, and `unlisted` what it may call all the same. The `entries` join it."""

    def __init__(
        self,
        offered: tuple[ToolSpec, ...],
        entries: Mapping[str, Entry],
        namespaces: Mapping[str, Namespace],
        execute: str,
        tokens: int,
    ) -> None:
        self.offered = offered
        specs = [spec for spec in offered if spec.id in entries]
        ids = [spec.id for spec in specs]
        names = dict(zip(ids, safe_names(ids, _identifier), strict=True))
        self.functions = [Function(names[spec.id], spec, entries[spec.id]) for spec in specs]
        groups = dict.fromkeys(function.group for function in self.functions)
        self._about = {group: namespaces[group].description for group in groups if group in namespaces}
        self.shown = tuple(spec for spec in offered if spec.id != execute)
        self.unlisted: tuple[ToolSpec, ...] = ()
        runner = next((spec for spec in offered if spec.id == execute), None)
        if specs and runner is not None:  # where `execute` is denied, the other tools are offered directly
            described = evolve(runner, description=self._describe(tokens * CHARACTERS_A_TOKEN))
            self.shown = (*(spec for spec in self.shown if spec.id not in names), described)
            self.unlisted = tuple(specs)

    def search(self, query: str) -> str:
        """The signatures that best match. A rare word counts for more, and so does one in a name."""
        scores: Counter[Function] = Counter()
        for word in sorted(_words(query)):
            matches = {
                function: weight
                for function, (named, described) in self._vocabulary.items()
                if (weight := 3 * (word in named) + (word in described))
            }
            for function, weight in matches.items():
                scores[function] += round(100 * weight * log(1 + len(self.functions) / len(matches)))
        exact = [function for function in self.functions if query in (function.name, function.spec.id)]
        found = dict.fromkeys([*exact, *(function for function, _ in scores.most_common(FOUND))])
        return "\n".join(function.signature for function in found) or "No tool matches. Try other words."

    @cached_property
    def _vocabulary(self) -> dict[Function, tuple[set[str], set[str]]]:
        about = {group: _words(description) for group, description in self._about.items()}
        return {
            each: (_words(each.spec.id), _words(each.spec.description).union(about.get(each.group, ())))
            for each in self.functions
        }

    def _describe(self, room: int) -> str:
        about = {group: f"# {group}: {' '.join(text.split())}" for group, text in self._about.items()}
        described, spare = _fitting(about, room // 4)
        guide = [_GUIDE, "", *(line for group, line in about.items() if group in described)]
        room += spare - room // 4
        if sum(len(function.signature) + 1 for function in self.functions) <= room:
            return "\n".join([*guide, *(function.signature for function in self.functions)])
        groups: dict[str, list[Function]] = {}
        for function in self.functions:
            groups.setdefault(function.group, []).append(function)
        # The groups take turns, so that one large server does not crowd out the rest.
        in_turn = [function for function in chain(*zip_longest(*groups.values())) if function is not None]
        signed, spare = _fitting({each: each.signature for each in in_turn}, room * 3 // 4)
        named, _ = _fitting({each: f"{each.name}," for each in in_turn if each not in signed}, room // 4 + spare)
        rest = len(in_turn) - len(signed)
        return "\n".join([
            *guide,
            *(function.signature for function in self.functions if function in signed),
            "",
            f'There are {rest} more. For their signatures, run `await search("some words, or a name")`. They include:',
            ", ".join(function.name for function in self.functions if function in named),
        ])  # fmt: skip


def _fitting(texts: Mapping[A, str], room: int) -> tuple[set[A], int]:
    taken = set()
    for key, text in texts.items():
        if len(text) < room:
            taken.add(key)
            room -= len(text) + 1
    return taken, room


def _identifier(id: str) -> str:
    name = re.sub(r"\W", "_", id, flags=re.ASCII)
    # The sandbox hides names that start with an underscore.
    return f"tool_{name}" if iskeyword(name) or not name[0].isalpha() else name


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced.lower())}
