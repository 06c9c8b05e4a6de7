"""Splits a script into its simple commands and the files that it redirects.

tree-sitter finds the structure, but it is made for editors: it skips what it does not expect, and in places it ends a
word or a line where bash does not. So only known nodes are taken, and every byte in and between them is checked.
Anything else makes the script `opaque`, and the walk goes on, so that a denied command is still found.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from attrs import define, field, frozen

from .words import HOLE, VARIABLE, Word, read_word

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_DEPTH = 100
MAX_NODES = 10_000
MAX_SECONDS = 0.25

_LOOPS = {"for_statement", "while_statement"}
_CHAINS = {"list", "pipeline", "negated_command"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_GROUPS = {
    *_LOOPS, *_CHAINS, *_SUBSTITUTIONS,
    "program", "subshell", "compound_statement", "do_group", "if_statement", "elif_clause", "else_clause",
}  # fmt: skip
_COMMANDS = {"command", "declaration_command", "test_command", "variable_assignment", "variable_assignments"}
_REDIRECTS = {"file_redirect", "herestring_redirect", "heredoc_redirect"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")", "$(", "<(", ">("}
_KEYWORDS = {"{", "}", "!", "if", "then", "elif", "else", "fi", "for", "in", "while", "until", "do", "done"}
_RESERVED = {*_KEYWORDS, "case", "esac", "select", "function", "coproc", "[[", "]]"}

_BLANKS = re.compile(rb"(?:[ \t](?:\\\n)?)*+")
_SPACE = re.compile(rb"(?:[ \t](?:\\\n)?|\n)*+")
_INERT = re.compile(rf"(?:[^\\$`]|\\[^\n]|{VARIABLE}|\$(?=\s))*+".encode())


@frozen
class Command:
    """`words` begins with any assignments. A `repeated` command is in a loop; a `linked` one is between two `&&`."""

    words: tuple[Word, ...]
    repeated: bool
    linked: bool


@frozen
class Redirect:
    target: Word
    writes: bool


@define
class Script:
    steps: list[Command | Redirect] = field(factory=list)
    loop_variables: list[str] = field(factory=list)
    opaque: bool = False
    chain: bool = True
    """It is one `&&` list and no more, so nothing runs after a linked command that failed."""


def parse(text: str) -> Script:
    source = text.encode()
    if (root := _tree(source)) is None or root.descendant_count > MAX_NODES:
        return Script(opaque=True)
    walk = _Walk(source)
    walk.expect(not root.has_error and not re.search(r"[\x00-\x08\x0b-\x1f]", text))
    walk.expect(_SPACE.fullmatch(source[: root.start_byte] + source[root.end_byte :]))
    walk.statement(root)
    return walk.script


def _tree(source: bytes) -> Node | None:
    """None if it takes too long: recovering from errors is quadratic, and this runs on the event loop."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    # To bash all beyond ASCII is part of a word, and some of it crashes the grammar's scanner, with the process.
    plain = source.translate(bytes(range(128)).ljust(256, b"z"))
    plain = re.sub(rb"(?<=[ \t])-(?=[ \t])", b"z", plain)  # the scanner drops a lone `-` before `<<` or `2>`
    deadline = time.thread_time() + MAX_SECONDS
    try:
        tree = Parser(Language(tree_sitter_bash.language())).parse(
            lambda offset, point: plain[offset : offset + 4096],
            progress_callback=lambda offset, has_error: time.thread_time() > deadline,
        )
    except ValueError:
        return None
    return tree.root_node


class _Walk:
    def __init__(self, source: bytes) -> None:
        self.script = Script()
        self._source = source
        self._depth = self._loops = 0

    def expect(self, condition: object) -> None:
        if not condition:
            self.script.opaque = True

    def statement(self, node: Node, trailing: Sequence[Node] = ()) -> None:
        """`trailing` are words after a redirection, which belong to the statement's last command."""
        if self._depth >= MAX_DEPTH:
            return self.expect(False)
        self._depth += 1
        self._loops += node.type in _LOOPS
        if node.type in _COMMANDS:
            self._command(node, trailing)
        elif node.type == "redirected_statement":
            self._redirected(node, trailing)
        else:
            self.expect(node.type in _GROUPS and (node.type in _CHAINS or not trailing))
            self._group(node, trailing)
        self._loops -= node.type in _LOOPS
        self._depth -= 1

    def _group(self, node: Node, trailing: Sequence[Node]) -> None:
        children = node.children
        while node.type == "list" and children[0].type == "list":  # a long chain is not deep nesting
            children = [*children[0].children, *children[1:]]
        self.expect(not self._text(node).lstrip().startswith(("((", "$((")))
        self._separated(node, children)
        self.script.chain &= len(children) == 1 if node.type == "program" else node.type in ("list", "pipeline")
        self.script.chain &= not any(child.type == "||" for child in children)
        values = set(node.children_by_field_name("value")) if node.type == "for_statement" else ()
        for child in children:
            if child.type == "variable_name":
                self.script.loop_variables.append(self._text(child))
            elif child in values:
                self._word(child)
            elif child.type == "comment":
                self.expect(self._before(child) in b" \t\n" and self._after(child) in b"\n")
            elif child.type in _KEYWORDS:
                self.expect(self._before(child) in b" \t\n;&|()" and self._after(child) in b" \t\n;&|)<>")
            elif child.type not in _OPERATORS:
                self.statement(child, trailing if child == children[-1] else ())

    def _separated(self, node: Node, children: Sequence[Node]) -> None:
        """Nothing lies between statements but space, and bash too would see each one end."""
        start = children[0].start_byte if children else node.end_byte
        end = children[-1].end_byte if children else node.end_byte
        self.expect(_SPACE.fullmatch(self._source[node.start_byte : start] + self._source[end : node.end_byte]))
        for left, right in pairwise(children):
            gap = self._source[left.end_byte : right.start_byte]
            self.expect(_SPACE.fullmatch(gap))
            if left.type in _OPERATORS or right.type in _OPERATORS or right.type == "comment":
                continue
            if node.type == "for_statement" and right.type != "do_group":
                self.expect(gap and _BLANKS.fullmatch(gap))
            elif left.type not in _KEYWORDS:
                self.expect(b"\n" in gap.replace(b"\\\n", b"") or self._text(left).endswith((";", "&")))

    def _command(self, node: Node, trailing: Sequence[Node]) -> None:
        parts = [*_parts(node)]
        self._on_one_line(parts)
        nodes = [part for part in parts if part.type not in _REDIRECTS]
        for part in parts:
            if part.type in _REDIRECTS:
                nodes += self._redirect(part)
        words = tuple(self._word(each) for each in sorted((*nodes, *trailing), key=lambda each: each.start_byte))
        if words:
            self.expect(words[0].text not in _RESERVED)
            before, after = self._source[: node.start_byte].rstrip(), self._source[node.end_byte :].lstrip()
            linked = before[-2:] in (b"", b"&&") and after.startswith(b"&&")
            self.script.steps.append(Command(words, self._loops > 0, linked))

    def _redirected(self, node: Node, trailing: Sequence[Node]) -> None:
        self._on_one_line(node.children)
        body, steps = node.child_by_field_name("body"), self.script.steps
        mark = len(steps)
        words = [word for child in node.children if child != body for word in self._redirect(child)]
        later, steps[mark:] = steps[mark:], []  # after the body, which may change folder before its last command
        if body is None:
            self.expect(not words and not trailing)
        else:
            self.statement(body, [*words, *trailing])
        steps += later

    def _redirect(self, node: Node) -> Sequence[Node]:
        """Returns the words that follow its target."""
        parts, descriptor = node.children, ""
        if node.type not in _REDIRECTS or node.has_error:
            self.expect(False)
            self.statement(node)
            return ()
        if parts[0].type == "file_descriptor":
            descriptor, parts = self._text(parts[0]), parts[1:]
            self.expect(descriptor in ("1", "2") and self._after(node.children[0]) in b"<>")
        operator, rest = parts[0], parts[1:]
        self.expect(self._text(operator) == operator.type and not (descriptor and operator.type.startswith("<")))
        if node.type == "heredoc_redirect":
            return self._heredoc(operator, rest)
        self._on_one_line(parts)
        if operator.type == ">&-" or not rest:
            self.expect(not rest and self._after(operator) in b" \t\n;&|)")
            return rest
        target = self._word(rest[0])
        self.expect(self._after(operator) not in b"<>&|(")
        if operator.type == ">&" and target.text in ("1", "2"):
            return rest[1:]
        if operator.type != "<<<":
            # To sh, `a &>f b` is two commands.
            self.expect(operator.type in ("<", ">", ">>", ">|") or (operator.type in ("&>", "&>>") and not rest[1:]))
            self.script.steps.append(Redirect(target, writes=operator.type != "<"))
        return rest[1:]

    def _heredoc(self, operator: Node, parts: Sequence[Node]) -> Sequence[Node]:
        start, *line, end = parts
        body = line.pop() if line and line[-1].type == "heredoc_body" else end
        words: list[Node] = []
        for index, part in enumerate(line):
            if part.type in _REDIRECTS:
                words += self._redirect(part)
            elif part.type == "pipeline" or (index and line[index - 1].type in ("&&", "||")):
                self.statement(part)
            elif part.type not in ("&&", "||"):
                words.append(part)
        self._on_one_line([operator, start, *line])
        self.script.chain &= not line

        # Find the body as bash does: from the end of the line to the first line that holds the delimiter alone.
        line_end = (line[-1] if line else start).end_byte
        opening = self._source[start.end_byte : line_end]
        named = re.fullmatch(r"""(['"]?)(\w+)\1""", self._text(start), re.ASCII)
        blanks, newline, content = self._source[line_end : end.end_byte].partition(b"\n")
        self.expect(named and newline and not blanks.strip(b" \t") and not re.search(rb"\n|<<", opening))
        if named:
            *lines, last = (each.lstrip(b"\t") if operator.type == "<<-" else each for each in content.split(b"\n"))
            delimiter = named[2].encode()
            self.expect(last == delimiter and self._after(end) in b"\n")
            self.expect(not any(each.startswith(delimiter) and b")" in each for each in lines))  # it ends a `$(`
            self.expect(delimiter not in lines and (named[1] or _INERT.fullmatch(content)))
        for inner in _substitutions(body):
            self.statement(inner)
        return words

    def _word(self, node: Node) -> Word:
        text, holed, at = self._text(node), "", node.start_byte
        for inner in _substitutions(node):
            # Inside double quotes, a node may begin with the space before it.
            start = inner.end_byte - len(self._source[inner.start_byte : inner.end_byte].lstrip())
            holed += self._source[at:start].decode(errors="replace") + HOLE
            at = inner.end_byte
            self.statement(inner)
        word = read_word(text, holed + self._source[at : node.end_byte].decode(errors="replace"))
        self.expect(word and self._before(node) in b" \t\n;&|()<>" and self._after(node) in b" \t\n;&|)<>")
        if self._after(node) in (b"<", b">"):  # then it may be a descriptor, or go on into a process substitution
            self.expect(not re.fullmatch(r"\d+|\{.*\}", text) and self._source[node.end_byte + 1 :][:1] != b"(")
        return word or Word(text, text, literal=False)

    def _on_one_line(self, nodes: Sequence[Node]) -> None:
        for left, right in pairwise(nodes):
            self.expect(
                left.type != "heredoc_redirect" and _BLANKS.fullmatch(self._source, left.end_byte, right.start_byte)
            )

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def _before(self, node: Node) -> bytes:
        """The byte before a node. At either end of the script it is empty, and so `in` any set of bytes."""
        return self._source[max(0, node.start_byte - 1) : node.start_byte]

    def _after(self, node: Node) -> bytes:
        return self._source[node.end_byte : node.end_byte + 1]


def _parts(command: Node) -> Iterator[Node]:
    """The words and redirections of a command. tree-sitter makes an expression of those between `[` and `]`."""
    pending = [command] if command.type == "variable_assignment" else command.children[::-1]
    while pending:
        if (node := pending.pop()).type in ("unary_expression", "binary_expression"):
            pending += node.children[::-1]
        else:
            yield node


def _substitutions(word: Node) -> Iterator[Node]:
    """The outermost ones, in order."""
    pending = [word]
    while pending:
        if (node := pending.pop()).type in _SUBSTITUTIONS:
            yield node
        else:
            pending += node.children[::-1]
