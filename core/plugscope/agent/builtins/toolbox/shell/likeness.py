"""Whether a command might do what a rule's pattern names, though its text does not match.

`git -C . push`, `git $verb` and `rm x -fr` might. `git log --grep push` and `git add "$file"` do not.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from attrs import frozen

from ....config.patterns import is_wild, matches
from .words import Word

_CLUSTER = re.compile(r"-[A-Za-z]+")


@frozen
class Likeness:
    """The `resembles` of a command: its program and arguments, and the `spellings` that rules are matched against."""

    words: tuple[Word, ...]
    spellings: tuple[str, ...]

    def __call__(self, pattern: str) -> bool:
        program, *wanted = pattern.split() or ["*"]
        if not program.strip("*?") or not matches(os.path.basename(program), os.path.basename(self.words[0].value)):
            return False
        if any(matches(pattern, each) for each in self.spellings):
            return False  # then the rule has had its say
        arguments = self.words[1:]
        options = [each for each in wanted if each.startswith("-")]
        if not all(_has_option(arguments, option) for option in options):
            return False
        # `--force*` ends in the wildcard that stands for the rest, wherever the option is.
        operands = [each if each not in options else "*" for each in wanted if each not in options or each[-1] == "*"]
        return _has_operands(arguments, operands)


def _has_option(arguments: Sequence[Word], option: str) -> bool:
    """Anywhere, since most programs take options in any order; and `-rf` is `-f -r`."""
    if any(_could_be(word, option) or word.value.startswith(f"{option}=") for word in arguments):
        return True
    letters = {letter for word in arguments if _CLUSTER.fullmatch(word.value) for letter in word.value}
    return bool(_CLUSTER.fullmatch(cluster := option.removesuffix("*"))) and letters.issuperset(cluster)


def _has_operands(arguments: Sequence[Word], operands: Sequence[str]) -> bool:
    """In order, with nothing between them but options, what may be their values, and what may expand to those."""
    found, after_option = _past_wildcards({0}, operands), False
    """How many of the operands may have been seen so far."""
    for word in arguments:
        is_option = word.value.startswith("-")
        vague = word.fixed is not None and not word.fixed[0]
        skippable = is_option or after_option or vague
        kept = {n for n in found if skippable or _spans_words(operands, n)}
        for n in found:
            while n < len(operands) and _could_be(word, operands[n]):
                kept.add(n := n + 1)
                if word.fixed is None:  # only an expansion can be several words
                    break
        found, after_option = _past_wildcards(kept, operands), vague or (is_option and "=" not in word.value)
    return len(operands) in found


def _past_wildcards(found: set[int], operands: Sequence[str]) -> set[int]:
    for n, operand in enumerate(operands):
        if n in found and operand == "*":
            found.add(n + 1)
    return found


def _spans_words(operands: Sequence[str], n: int) -> bool:
    """Whether a wildcard stands between the operands that were seen and the next."""
    return (n > 0 and operands[n - 1].endswith("*")) or (n < len(operands) and operands[n].startswith("*"))


def _could_be(word: Word, pattern: str) -> bool:
    if word.fixed is None:
        return matches(pattern, word.value)
    start, end = word.fixed
    if not is_wild(pattern):
        return pattern.startswith(start) and pattern.endswith(end)
    first, *_, last = re.split(r"[*?]", pattern)
    return (first.startswith(start) or start.startswith(first)) and (last.endswith(end) or end.endswith(last))
