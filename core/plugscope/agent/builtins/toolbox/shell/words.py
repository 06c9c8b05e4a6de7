"""Reads one word of a command as bash would, or says that it cannot."""

from __future__ import annotations

import re

from attrs import frozen

HOLE = "\0"
"""Stands in for a substitution, whose commands are judged by themselves."""

# Only expansions that evaluate nothing: a subscript, an offset or an indirection can run a command held in a value.
VARIABLE = r"\$(?:[A-Za-z_]\w*+|[0-9?#@*$!]|\{[A-Za-z_]\w*+(?::?-[\w./-]*+)?\})"
_PIECE = re.compile(
    r"(?P<bare>[^ \t\n\0'\"\\$`;&|<>()]++|\$\Z)"
    r"|\\(?P<escaped>[^\n\0])"
    r"|'(?P<single>[^'\0]*+)'"
    rf'|"(?P<double>(?:[^"\\$`]|\\[^\n\0]|{VARIABLE}|\$(?=[" |)/]))*+)"'
    rf"|(?P<expansion>\0|{VARIABLE})",
    re.ASCII,
)


@frozen
class Word:
    """`value` is `text` without its quoting. It is `literal` if the command gets exactly that, after `~` expands."""

    text: str
    value: str
    literal: bool

    @property
    def fixed(self) -> tuple[str, str] | None:
        """How all that it may expand to begins and ends, as far as that is known. None if it is literal."""
        if self.literal:
            return None
        parts = re.split(r"[$*?\[\]~]", self.value)
        if "$" not in self.value:
            return parts[0], parts[-1]
        is_one_word = bool(re.fullmatch(r'[^"$]*"[^"@]*"[^"$]*', self.text))  # or a space in the value begins another
        return parts[0] if is_one_word else "", ""


def read_word(text: str, holed: str) -> Word | None:
    """`holed` is `text` with a HOLE for each substitution. None unless it is surely one word, that hides nothing."""
    values, unquoted, literal, at = [], [], True, 0
    while at < len(holed):
        if (piece := _PIECE.match(holed, at)) is None:
            return None
        kind, at = piece.lastgroup or "", piece.end()
        value = piece[kind]
        if kind == "double":
            literal &= not re.search(rf"\0|{VARIABLE}", re.sub(r"\\.", "-", value))
            value = re.sub(r'\\([$`"\\])', r"\1", value)
        literal &= kind != "expansion"
        values.append(value)
        unquoted.append(value if kind == "bare" else "'")
    active, value = "".join(unquoted), "".join(values)
    braced = active.partition("{")[2].rpartition("}")[0]
    if not holed or active.startswith("#") or "," in braced or ".." in braced:
        return None
    if re.search(r"[*?\[]|^~(?!/|$)|[=:]~", active) and value != "[":
        literal = False
    if value.startswith("~") and not active.startswith("~"):
        literal = False  # a quoted ~ would be taken for the home folder
    return Word(text, value.replace(HOLE, "$(...)"), literal)
