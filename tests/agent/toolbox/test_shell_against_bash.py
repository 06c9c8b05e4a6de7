"""Random scripts, well formed and damaged, run by real bash: nothing may run or be written that was not judged.

PATH is empty, so every command is a stub that reports its arguments, and succeeds or fails by its name;
and no script holds a `/`.
For a long run, set SHELL_FUZZ_SCRIPTS to a large number, and SHELL_FUZZ_SEED to any.
"""

import os
import random
import re
import shutil
import subprocess
from itertools import count

import pytest

from plugscope.agent.builtins.toolbox.shell.accesses import accesses

BASH = shutil.which("bash")
STUBS = r"""
exec 9>&2 2>/dev/null
command_not_found_handle() { local IFS=' ' line; line="$*"; printf '%s\0' "${line//$'\n'/ }" >&9; [[ $1 = *[0246]z ]]; }
"""
NOISE = [
    *" \t\n\\'\"`$;&|<>(){}[]#!=*?~-,:0129xE", "\r", "\xa0", "é", "\\\n", " \\\n", "\n\\", "\\ ", "$(", "${", "$[",
    "((", "))", "<<", "<<-", "<<<", "&&", ">&", "&>", "\nE\n", "\nE", "''", '""', "``", " do ", " fi ", " in ", "$$",
    "time ", "! ", "x=", " == ", " =~ ", " -v ", "cd d;", "$'",
]  # fmt: skip
GRAMMAR = {
    "S": [
        "C", "C", "C", "C", "S; S", "S && S", "S || S", "S\nS", "C | C", "C |& C", "C & S", "(S)", "{ S; }", "! C",
        "if S; then S; else S; fi", "for i in W W; do S; done", "while N; do S; break; done", "(S) R", "{ S; } R",
        "C # W; N\nS", "cd d; S", "cd d && C", "x=W; S", "export x=W", "[ -n W ]", "[ W = W ]", "test W W", "read W",
        "printf W W", "command C", "eval W", "N <<E\nB\nE\nS", "N <<'E' R\nB\nE", "N <<-E | C\n\tB\n\tE",
        "N <<E && C\nB\nE", "N <<E W\nB\nE", "cd d && S", "cd gone && S", "true R && cd d R && S", "true | cd d && S",
    ],
    "C": ["N", "N W", "N W W", "N W R", "N R W", "R N W", "x=W N W", "'N' W", "\\N", "N W \\\n W", "N R R", "R"],
    "W": [
        "w", "w", "-o", "7", "WW", "'N; N'", '"w w"', '"$x"', "$x", "${x}", "$(S)", '"w $(S) w"', "`N`", "<(S)", "\\;",
        "${u:-w}", "${u:-`N`}", "$((x))", "'y[$(N)]'", "$p", '"$p"', "{w,w}", "w=w", '"\\"; N"', "'$(N)'", "w#w", "{}",
    ],
    "R": [">F", "> F", ">>F", "2>F", "&>F", ">|F", "2>&1", ">&2", "<<<W", ">'F'", ">W", ">&-"],
    "B": ["w", "w", "$x", "$(N)", "`N`", "B\nB", "N; N", "'B'", "\\B", "E)", " E"],
}  # fmt: skip


def generate(rng):
    numbers = count()

    def expand(text, depth):
        def pick(symbol):
            if symbol[0] in "NF":
                return f"{symbol[0].lower()}{next(numbers)}z"
            choices = GRAMMAR[symbol[0]]
            return expand(rng.choice(choices if depth < 4 else choices[:1]), depth + 1)

        return re.sub("[SCWRBNF]", pick, text)

    script = expand("S", 0)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 3))):
        at = rng.randrange(len(script) + 1)
        script = script[:at] + rng.choice(NOISE) * (rng.random() < 0.85) + script[at + (rng.random() < 0.3) :]
    return script


def is_covered(ran, spellings):
    """Exactly; or, where the shell expands a word, as far as that word."""
    for spelling in spellings:
        fixed, *expanded = re.split(r" [^ ]*[$*?~\[]", spelling.replace("\n", " "), maxsplit=1)
        if ran == fixed or (expanded and ran.startswith(f"{fixed} ")):
            return True
    return False


@pytest.mark.timeout(0)
def test_bash_runs_and_writes_nothing_that_was_not_judged(tmp_path, monkeypatch):
    (tmp_path / "stubs").write_text(STUBS)
    work = tmp_path / "work"
    monkeypatch.setenv("HOME", str(work))
    env = {"PATH": str(tmp_path / "empty"), "BASH_ENV": str(tmp_path / "stubs"), "HOME": str(work), "p": "y[$(trap0)]"}
    rng = random.Random(os.environ.get("SHELL_FUZZ_SEED", "0"))
    scripts, compared, escapes = int(os.environ.get("SHELL_FUZZ_SCRIPTS", 1200)), 0, []
    for script in (generate(rng) for _ in range(scripts)):
        judged = accesses(script, work, BASH) if script else []
        if not judged or any(access.opaque for access in judged):
            continue
        shutil.rmtree(work, ignore_errors=True)
        (work / "d").mkdir(parents=True)
        try:
            log = subprocess.run(
                [BASH, "-c", "--", script], cwd=work, env=env, input=b"", capture_output=True, timeout=5
            ).stderr
        except subprocess.TimeoutExpired as endless:
            log = endless.stderr or b""
        compared += 1
        spellings = [
            each for access in judged if access.action == "shell" for each in (access.resource, *access.aliases)
        ]
        ran = set(log.decode(errors="replace").split("\0")[:-1])
        written = {path for path in work.rglob("*") if path.is_file()}
        written -= {work / access.resource for access in judged if access.action == "edit"}
        if escaped := [*(each for each in ran if not is_covered(each, spellings)), *written]:
            escapes.append((script, escaped))
    print(f"{compared} of {scripts} scripts were vouched for and run", *escapes[:40], sep="\n")
    assert escapes == []
    assert compared > scripts / 10
