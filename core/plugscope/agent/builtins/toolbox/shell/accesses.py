"""What a script asks permission for: each simple command, each file that it names and each folder that it enters."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from plugscope.kernel import real
from plugscope_api import Access

from .likeness import Likeness
from .operands import Operands
from .syntax import Command, Redirect, parse
from .words import Word

MAX_FOLDERS = 32
MAX_WRAPPERS = 8

_SHELLS = {"bash", "sh", "dash"}
# These run text as code, change what a name means, or take a variable's name, in which a subscript is code.
_EVALUATORS = {
    ".", "alias", "bind", "compgen", "complete", "declare", "enable", "eval", "fc", "getopts", "hash", "history",
    "jobs", "let", "local", "mapfile", "popd", "pushd", "readarray", "readonly", "shopt", "source", "trap", "typeset",
}  # fmt: skip
_WRAPPERS = {"builtin", "command", "doas", "env", "exec", "nice", "nohup", "setsid", "sudo", "time", "timeout", "xargs"}
# Assigning one of these evaluates its value, or changes where `cd` and `~` lead, or what a later shell runs first.
_SPECIAL_VARIABLE = re.compile(r"BASH\w*|CDPATH|ENV|HISTCMD|HOME|MAILCHECK|OPTIND|PS4|PWD|S?RANDOM|SECONDS|SHELLOPTS")
_PIPED = Word("$input", "$input", literal=False)
"""The arguments that `xargs` adds."""
_STREAMS = {"/dev/null", "/dev/stdout", "/dev/stderr"}


def accesses(text: str, cwd: Path, shell: str, home: Path | None = None) -> list[Access]:
    """What a script that starts in `cwd` would do. `home` is the Location's directory, if that is another."""

    def places(folders: Iterable[Path]) -> tuple[str, ...]:
        named = {os.path.relpath(real(folder), home or cwd): None for folder in folders}
        return () if [*named] == ["."] else tuple(named)

    script = parse(text)
    found = [Access("external_directory", cwd)]
    clear = not script.opaque and os.path.basename(shell) in _SHELLS and all(map(_is_private, script.loop_variables))
    # A `cd` may fail or be skipped, so a relative path is judged in every folder that the script could be in.
    folders = [*dict.fromkeys((cwd, real(cwd)))]
    within, named = places(folders), Operands(text)
    for step in script.steps:
        if isinstance(step, Redirect):
            action = "edit" if step.writes else "read"
            if _is_plain_path(step.target):
                found += [Access(action, folder / os.path.expanduser(step.target.value)) for folder in folders]
            elif step.target.text not in _STREAMS:
                clear = False
                found.append(Access(action, step.target.text, opaque=True))
            continue
        clear &= _is_clear(step.words)
        added: tuple[Word, ...] = ()
        for words in _unwrapped(step):
            found.append(_as_resource(words, added, within))
            if not (program := _program(words)):
                continue
            added = (_PIPED,) if os.path.basename(program[0].value) == "xargs" else added
            if not _wrapped(words):
                named.add((*program, *added), folders)
            if program[0].value == "cd":
                entered = _entered(program[1:], folders)
                clear &= bool(entered) and not step.repeated
                found += [Access("external_directory", folder) for folder in entered]
                certain = entered and script.chain and step.linked and words is step.words
                folders = [*dict.fromkeys(entered if certain else folders + entered)]
                within = places(folders)
    if not clear or not any(access.action == "shell" for access in found):
        found.append(Access("shell", text, opaque=not clear, folders=places([cwd])))
    return [*dict.fromkeys(found + named.accesses())]


def _as_resource(words: Sequence[Word], added: Sequence[Word], folders: tuple[str, ...]) -> Access:
    """As it was written; and as a rule against it would be written, with no quotes, assignments or folder."""
    written, program = " ".join(word.text for word in words), _program(words)
    plain = [word.value for word in program]
    spellings = (" ".join(plain), " ".join([*map(os.path.basename, plain[:1]), *plain[1:]]))
    aliases = tuple(each for each in dict.fromkeys(spellings) if each not in ("", written))
    likeness = Likeness((*program, *added), (written, *aliases)) if program else None
    return Access("shell", written, aliases=aliases, resembles=likeness, folders=folders)


def _assignments(words: Sequence[Word]) -> Sequence[Word]:
    return [*takewhile(lambda word: re.match(r"[A-Za-z_]\w*\+?=", word.text, re.ASCII), words)]


def _program(words: Sequence[Word]) -> Sequence[Word]:
    return words[len(_assignments(words)) :]


def _wrapped(words: Sequence[Word]) -> Sequence[Word]:
    """The command that a wrapper such as `env` or `timeout 5` would run."""
    program = _program(words)
    if not program or (wrapper := os.path.basename(program[0].value)) not in _WRAPPERS:
        return ()
    arguments = program[1:]
    if wrapper == "command" and arguments and arguments[0].text in ("-v", "-V"):
        return ()
    timed = wrapper == "timeout" and arguments and re.fullmatch(r"[\d.]+[smhd]?", arguments[0].text)
    return arguments[1:] if timed else arguments


def _unwrapped(command: Command) -> Iterator[Sequence[Word]]:
    words: Sequence[Word] = command.words
    for _ in range(MAX_WRAPPERS):
        yield words
        if not (words := _wrapped(words)):
            return


def _is_clear(words: Sequence[Word], depth: int = 1) -> bool:
    """Whether the command runs nothing but what its words name."""
    if any(map(_assigns_special, _assignments(words))):
        return False
    if not (program := _program(words)):
        return True
    name, *arguments = program
    if not name.literal or not re.fullmatch(r"\[|[^-%!{\s=\[][^\s=\[]*", name.value):
        return False
    if inner := _wrapped(words):
        # To `env` these are assignments, if they stay one word each. To other wrappers the first is a program.
        assigns = all(word.literal and name.value == "env" for word in _assignments(inner))
        return assigns and depth < MAX_WRAPPERS and _is_clear(inner, depth + 1)
    first = arguments[0] if arguments else None
    match os.path.basename(name.value):
        case "bash" | "sh" | "dash" | "zsh" | "ksh" | "fish":  # running a file is like running any program
            return first is not None and _is_plain_path(first) and not first.value.startswith(("-", "+"))
        case "export" | "unset":
            return all(re.match(r"\w+(=|$)", word.text) and not _assigns_special(word) for word in arguments)
        case "read" | "wait":
            return all(word.text in ("-r", "$!") or _is_private(word.text) for word in arguments)
        case "printf":  # -v and %n assign
            return first is None or (first.literal and not re.search(r"^-|%[-+ #'\d.*hjlLtz]*n", first.value))
        case "test" | "[":
            return not any(word.value == "-v" for word in arguments) and _is_plain_test(arguments)
        case "set":
            return all(re.fullmatch(r"[-+][euxo]+|pipefail|errexit|nounset", word.text) for word in arguments)
        case "git":  # an alias that is defined on the line can stand for any command
            return not any(re.match(r"(?i)(--config-env=)?alias\.[^=]*=", word.value) for word in arguments)
        case "find":
            return not any(word.value in ("-exec", "-execdir", "-ok", "-okdir") for word in arguments)
        case other:
            return other not in _EVALUATORS


def _is_plain_test(arguments: Sequence[Word]) -> bool:
    """An expansion could turn out to be `-v` and a subscript, unless it is a single, quoted one."""
    expanded = [word.text for word in arguments if not word.literal]
    return not expanded or (
        len(expanded) == 1
        and bool(re.fullmatch(r'"[^"@]*"', expanded[0]))
        and not any(word.literal and "[" in word.value for word in arguments)
    )


def _assigns_special(word: Word) -> bool:
    return bool(_SPECIAL_VARIABLE.fullmatch(word.text.partition("=")[0].removesuffix("+")))


def _is_private(variable: str) -> bool:
    """Setting it changes nothing for the shell or for the programs that it starts."""
    return bool(re.fullmatch(r"[a-z_][a-z0-9_]*", variable)) and variable not in os.environ


def _is_plain_path(word: Word) -> bool:
    """Under /dev and /proc a name means one thing to us and another to the shell."""
    return word.literal and not re.search(r"(^|\.\.)/+(\./+)*(dev|proc)(/|$)", word.value)


def _entered(arguments: Sequence[Word], folders: Sequence[Path]) -> list[Path]:
    """Where a `cd` could lead, if that can be told. It tries `..` on the text first, and then on the disk."""
    if len(arguments) != 1 or len(folders) > MAX_FOLDERS:
        return []
    if not _is_plain_path(arguments[0]) or arguments[0].value.startswith("-"):
        return []
    targets = [folder / os.path.expanduser(arguments[0].value) for folder in folders]
    return [each for target in targets for each in (Path(os.path.normpath(target)), target, real(target))]
