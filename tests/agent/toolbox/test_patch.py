"""The `patch` tool."""

import difflib
import os
import random

import pytest

from plugscope_api import Denied, ToolError
from tests.agent.sessions.fakes import Fake
from tests.support import opened, write


def text(*lines):
    return {"patchText": "\n".join(("*** Begin Patch", *lines, "*** End Patch"))}


def files(project):
    return {str(path.relative_to(project)): path.read_bytes() for path in project.rglob("*") if path.is_file()}


@pytest.fixture
async def patch(tools):
    async with tools("allow edit *") as tool:

        async def patch(*lines):
            return (await tool.call("patch", text(*lines))).content

        yield patch


async def test_one_patch_adds_changes_moves_and_deletes(project, patch):
    write(project / "run", "def a():\n    return 1\ndef b():\n    return 1\n").chmod(0o750)
    write(project / "old", "x\n")
    said = await patch(
        "*** Add File: docs/new.txt", "+one", "+",
        "*** Update File: run", "*** Move to: bin/run", "@@ def b():", "-    return 1", "+    return 2",
        "*** Delete File: old",
        "*** Update File: docs/new.txt", "@@", "+two",
    )  # fmt: skip
    assert said.split("\n")[1:] == ["A docs/new.txt", "R run -> bin/run", "D old", "M docs/new.txt"]
    assert files(project) == {
        "docs/new.txt": b"one\n\ntwo\n",
        "bin/run": b"def a():\n    return 1\ndef b():\n    return 2\n",
    }
    assert (project / "bin/run").stat().st_mode & 0o777 == 0o750


async def test_no_byte_changes_but_those_of_the_lines_that_it_removes_and_adds(project, patch):
    for before, hunk, after in [
        (b"\xef\xbb\xbfa\r\nb\r\nc", [" a", "-b", "+x", "+y"], b"\xef\xbb\xbfa\r\nx\r\ny\r\nc"),
        (b"a\r\nb", [" b", "+c"], b"a\r\nb\r\nc"),
        ("\t“a”  \nb\n".encode(), [' "a"', "-b", "+c"], "\t“a”  \nc\n".encode()),
        (b"caf\xe9\nb\n", ["-b", "+c"], b"caf\xe9\nc\n"),
        (b"a\nb\na\n", ["-a", "+c", "*** End of File"], b"a\nb\nc\n"),
        (b"a\nb\n", ["@@ a", " a", "-b", "+c", ""], b"a\nc\n"),
        (b"def f():\n  b\n", ["@@ def f():", "+  a"], b"def f():\n  a\n  b\n"),
    ]:
        (project / "a").write_bytes(before)
        await patch("*** Update File: a", *hunk)
        assert (project / "a").read_bytes() == after


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_diff_of_two_files_turns_the_one_into_the_other(project, patch):
    rng = random.Random(0)
    for _ in range(30):
        old = [f"line {n}" for n in range(rng.randint(2, 30))]
        new = [each for line in old for each in rng.choice(([line], [line], [line], [], [line, "new"], ["", "x"]))]
        diff = [line[:2] if line[0] == "@" else line for line in [*difflib.unified_diff(old, new, lineterm="")][2:]]
        write(project / "a", "").write_text("".join(f"{line}\n" for line in old))
        if diff:
            await patch("*** Update File: a", *diff)
        assert (project / "a").read_text().splitlines() == new


async def test_if_any_part_does_not_fit_no_file_is_changed(project, patch):
    write(project / "a", "one\n")
    (project / "latin").write_bytes(b"caf\xe9\n")
    before = files(project)
    for lines, reason in [
        (["*** Update File: a", "-two"], "In a, these lines are not there.*\ntwo"),
        (["*** Update File: a", "@@ nowhere", "-one"], "the line after `@@`"),
        (["*** Update File: gone", "-one"], "no such file"),
        (["*** Delete File: a", "*** Delete File: a"], "no such file"),
        (["*** Delete File: ."], "it is a folder"),
        (["*** Update File: latin", "+é"], "other than UTF-8"),
        (["*** Add File: latin", "+x"], "not UTF-8"),
        (["*** Add File: b", "plain"], "Line 5 .* begin with `\\+`"),
        (["*** Update File: a", "@@"], "no lines"),
    ]:
        with pytest.raises(ToolError, match=reason):
            await patch("*** Add File: first", "+x", *lines)
        assert files(project) == before


async def test_a_failed_write_deletes_nothing_and_says_what_was_done(project, patch, monkeypatch):
    def full(descriptor):
        if (project / "first").exists():
            raise OSError(28, "No space left on device")

    write(project / "a", "one\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left.*had changed .*/first"):
        await patch("*** Add File: first", "+x", "*** Update File: a", "*** Move to: b")
    assert files(project) == {"first": b"x\n", "a": b"one\n"}


async def test_every_file_is_judged_and_a_link_is_deleted_as_a_link(project, tmp_path, patch):
    write(project / ".env", "KEY=1\n")
    (tmp_path / "outer").symlink_to(write(project / "a", "one\n"))
    (project / "link").symlink_to("a")
    for lines in (
        ["*** Update File: a", "*** Move to: ../b"],
        ["*** Update File: .env", "*** Move to: plain"],
        ["*** Add File: plugscope.json", "+{}"],
        ["*** Delete File: ../outer"],
    ):
        with pytest.raises(Denied):
            await patch(*lines)
    await patch("*** Delete File: link")
    assert sorted(files(project)) == [".env", "a"]


@pytest.mark.parametrize(("model", "listed"), [("gpt-5.2", True), ("gpt-4o", False), ("claude", False)])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_it_is_listed_for_the_models_that_write_it(project, model, listed):
    fake = Fake(model_id=model)
    async with opened(project, fake.plugin) as (_, here):
        await here.session.prompt((await here.session.create()).id, "Go")
    assert ("patch" in [tool.id for tool in fake.requests[0].tools]) == listed
