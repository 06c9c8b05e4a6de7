import random
import subprocess
import threading

import anyio
import pytest

from plugscope.agent.builtins.toolbox.search import Search
from plugscope_api import Denied, ToolError
from tests.support import until, write

NOTHING = "[Nothing was found.]"


@pytest.fixture
async def find(tools):
    async with tools() as tool:

        async def find(name, pattern, **input):
            return (await tool.call(name, {"pattern": pattern, **input})).content.split("\n")

        yield find


async def test_glob_takes_names_paths_sets_and_alternatives(project, find):
    for path in ("a.py", "b.ts", "src/c.py", "src/deep/d.tsx", ".git/e.py", ".hidden/é.py"):
        write(project / path, "")
    assert await find("glob", "*.py") == [".hidden/é.py", "a.py", "src/c.py"]
    assert await find("glob", "./*.py") == ["a.py"]
    assert await find("glob", "src/**") == ["src/c.py", "src/deep/d.tsx"]
    assert await find("glob", "**/[!a-c].{py,ts{,x}}") == [".hidden/é.py", "src/deep/d.tsx"]
    assert await find("glob", "deep/*", path="src") == ["src/deep/d.tsx"]
    assert await find("glob", "*.c") == [NOTHING]
    assert "more than 1 results" in (await find("glob", "*", limit=1))[1]


async def test_grep_gives_each_matching_line_once_with_its_number(project, find):
    (project / "a.txt").write_bytes(b"\xef\xbb\xbfone one\r\n\r\nTwo\r\n" + b"filler\n" * 30_000 + b"caf\xe9 one")
    (project / "b.bin").write_bytes(b"one\0")
    write(project / "c.py", "x" * 5000 + "one" + "y" * 5000 + "\n")
    assert await find("grep", "one", include="*.{txt,bin}") == ["a.txt:1: one one", "a.txt:30004: caf\\xe9 one"]
    assert await find("grep", "^(one one|two)$", ignore_case=True) == ["a.txt:1: one one", "a.txt:3: Two"]
    assert await find("grep", "^$") == ["a.txt:2: "]
    assert await find("grep", r"one\s+Two") == [NOTHING]
    assert await find("grep", "one", path="c.py") == [f"c.py:1: ...{'x' * 100}one{'y' * 297}..."]


async def test_a_bad_pattern_or_path_is_explained(find):
    for name, pattern, path, reason in [
        ("grep", "f(", ".", r"missing \)"),
        ("grep", "((a{1000}){1000}){1000}", ".", "not valid"),
        ("grep", "a", "nowhere", "Cannot search nowhere: No such file"),
        ("glob", "{a", ".", "Close each"),
        ("glob", "../*", ".", "Give that folder as `path`"),
    ]:
        with pytest.raises(ToolError, match=reason):
            await find(name, pattern, path=path)


async def test_patterns_that_make_other_engines_backtrack_for_ever_finish(project, find):
    write(project / ("a" * 200), "a" * 100_000 + "!")
    write(project / ".gitignore", "*a" * 30 + "b")
    assert await find("grep", "^(a+)+$") == [NOTHING]
    assert await find("glob", "*a" * 30 + "c") == [NOTHING]


async def test_a_search_leaves_out_what_read_would_not_allow(project, tmp_path, find):
    write(project / ".env", "KEY=1")
    write(project / "code.py", "KEY")
    write(tmp_path / "outside/secret", "KEY=2")
    (project / "file-link").symlink_to(tmp_path / "outside/secret")
    (project / "folder-link").symlink_to(tmp_path / "outside")
    (project / "env-link").symlink_to(".env")
    note = "[Left out 3 that could not be read, or only with permission.]"
    assert await find("grep", "KEY") == ["code.py:1: KEY", note]
    assert await find("glob", "*") == ["code.py", note]
    with pytest.raises(Denied):
        await find("grep", "KEY", path=".env")


async def test_a_folder_outside_is_searched_once_that_is_allowed(tmp_path, tools):
    write(tmp_path / "outside/notes", "KEY")
    write(tmp_path / "outside/.env", "KEY=1")
    async with tools(ask=lambda question: "once") as tool:
        found = await tool.call("grep", {"pattern": "KEY", "path": "../outside"})
    assert found.content.split("\n")[:-1] == [f"{tmp_path}/outside/notes:1: KEY"]


async def test_a_search_ignores_exactly_what_git_ignores(project, tools):
    rng = random.Random(0)
    names = ["a", "b", "ab", "a.py", "b.py", "#c", "d e", "[x]"]
    pieces = [*names, "*", "**", "*.py", "?", "a*", "[a-b]", "[!a]*", r"\#c", r"\[x]", "[[:alpha:]]b", "{a,b}"]
    subprocess.run(["git", "init", "-q", project], check=True)
    for folder in (".", "x", "x/a", "x/a/b", "y/ab", "y/a.py"):
        (project / folder).mkdir(parents=True, exist_ok=True)
    for folder in [each for each in (project, *project.glob("[xy]/**")) if each.is_dir()]:
        for name in names:
            (folder / name).touch()

    def line():
        glob = "/".join(rng.choices([*pieces, "x"], k=rng.choice((1, 1, 2, 3))))
        return rng.choice(("", "", "!")) + rng.choice(("", "", "/")) + glob + rng.choice(("", "", "/", " ", "\r"))

    async with tools() as tool:
        for _ in range(40):
            files = {path: "\n".join(line() for _ in range(4)) for path in (".gitignore", "x/.gitignore")}
            for path, text in {**files, ".git/info/exclude": line()}.items():
                write(project / path, text)
            listed = subprocess.check_output(["git", "ls-files", "-oz", "--exclude-standard"], cwd=project, text=True)
            found = (await tool.call("glob", {"pattern": "*"})).content
            assert {*found.split("\n")} - {NOTHING} == {*listed.split("\0")[:-1]}, files


async def test_a_search_in_a_subfolder_obeys_the_ignore_files_above_it(project, find):
    write(project / ".gitignore", "*.log\nvendor/")
    for path in ("src/a.log", "src/a.py", "vendor/b.py"):
        write(project / path, "")
    assert await find("glob", "*", path="src") == ["src/a.py"]
    assert await find("glob", "*", path="vendor") == ["vendor/b.py"]


async def test_a_cancelled_search_goes_no_further(project, tools, monkeypatch):
    for n in range(10):
        write(project / str(n), "x")
    shown, cancelled = [], threading.Event()
    monkeypatch.setattr(Search, "name", lambda self, path: (shown.append(path), cancelled.wait(20), path)[-1])
    async with tools() as tool:
        async with anyio.create_task_group() as group:

            async def search():
                await tool.call("grep", {"pattern": "x"})

            group.start_soon(search)
            await until(lambda: shown)
            group.cancel_scope.cancel()
        cancelled.set()
    assert len(shown) == 1
