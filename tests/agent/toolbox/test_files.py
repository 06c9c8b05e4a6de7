import os
import re

import anyio
import pytest

from plugscope_api import Denied, File, Image, InvalidInput, ToolError
from tests.support import write

BOM = b"\xef\xbb\xbf"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1IEND"


@pytest.fixture
async def call(tools):
    async with tools("allow edit *") as tool:

        async def call(name, **input):
            return (await tool.call(name, input)).content

        yield call


async def test_read_numbers_the_lines_of_a_range_and_says_where_to_go_on(project, call):
    (project / "a.txt").write_bytes(BOM + b"one\r\ntwo\r\n\r\nfour")
    assert await call("read", path="a.txt") == "1: one\n2: two\n3: \n4: four"
    assert await call("read", path="a.txt", offset=2, limit=1) == "2: two\n[There is more. Read on with offset=3.]"
    with pytest.raises(ToolError, match="a.txt ends before line 5"):
        await call("read", path="a.txt", offset=5)


async def test_the_pages_of_a_long_file_hold_every_line_once(project, call):
    lines = [f"{n} {'é' * (n % 40)}" for n in range(5000)]
    (project / "long").write_text("\n".join(lines))
    seen, more = [], [None, 1]
    while more:
        page = await call("read", path="long", offset=int(more[1]))
        seen += re.findall(r"(?m)^\d+: (.*)$", page)
        more = re.search(r"offset=(\d+)\.\]$", page)
    assert seen == lines


async def test_read_cuts_an_overlong_line_and_goes_on_to_the_next(project, call):
    (project / "min.js").write_text("x" * 3_000_000 + "\nend\n")
    assert await call("read", path="min.js") == f"1: {'x' * 2000} [The rest of this line is cut.]\n2: end"


async def test_read_lists_a_folder(project, call):
    write(project / "src/a.py", "")
    write(project / "b.txt", "")
    assert await call("read", path=".") == "b.txt\nsrc/"
    assert await call("read", path="b.txt") == "[b.txt is empty.]"


async def test_read_gives_an_image_by_its_content(project, tools):
    (project / "shot").write_bytes(PNG)
    async with tools() as tool:
        assert (await tool.call("read", {"path": "shot"})).images == (Image("image/png", PNG),)


async def test_what_cannot_be_read_is_refused_with_the_reason(project, call):
    (project / "binary").write_bytes(b"\x7fELF\0\0")
    (project / "huge.png").write_bytes(PNG + bytes(4_000_000))
    os.mkfifo(project / "pipe")
    reasons = {"binary": "it is binary", "huge.png": "smaller copy", "pipe": "not a regular file", "no": "No such file"}
    for path, reason in reasons.items():
        with pytest.raises(ToolError, match=f"Cannot read {path}: .*{reason}"):
            await call("read", path=path)
    with pytest.raises(InvalidInput):
        await call("read", path="a\0b")


async def test_write_makes_the_folders_on_the_way(project, call):
    await call("write", path="a/b/c.txt", content="é\n")
    assert (project / "a/b/c.txt").read_bytes() == "é\n".encode()
    assert os.listdir(project / "a/b") == ["c.txt"]


async def test_write_keeps_the_mode_bom_line_endings_and_link_of_what_it_replaces(project, call):
    (project / "run").write_bytes(BOM + b"old\r\n")
    (project / "run").chmod(0o750)
    os.utime(project / "run", (0, 0))
    (project / "link").symlink_to("run")
    await call("write", path="link", content="a\nb\n")
    assert (project / "run").read_bytes() == BOM + b"a\r\nb\r\n"
    assert (project / "run").stat().st_mode & 0o777 == 0o750
    assert (project / "run").stat().st_mtime > 0
    assert (project / "link").is_symlink()


async def test_a_write_that_fails_leaves_the_file_as_it_was(project, call, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write(project / "a", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="Cannot write a: No space left"):
        await call("write", path="a", content="new")
    assert [(each.name, each.read_text()) for each in project.iterdir()] == [("a", "old")]


async def test_edit_changes_no_byte_but_those_it_was_asked_to(project, call):
    for before, old, new, after in [
        (BOM + b"a\r\nb\r\nc", "a\nb", "x\ny\nz", BOM + b"x\r\ny\r\nz\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "b", "1\n2", b"a\r\n1\n2\nc\r\nd\n"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"caf\xe9 = 1\n", "1", r"\1 $&", b"caf\xe9 = \\1 $&\n"),
    ]:
        (project / "a").write_bytes(before)
        await call("edit", path="a", old=old, new=new)
        assert (project / "a").read_bytes() == after


async def test_edit_refuses_text_that_is_missing_or_ambiguous(project, call):
    write(project / "a", "x\nyyy\nx\n")
    for old, reason in {"z": "is not in a", "x": "lines 1 and 3", "yy": "more than once"}.items():
        with pytest.raises(ToolError, match=reason):
            await call("edit", path="a", old=old, new="-")
    assert await call("edit", path="a", old="x", new="xx", all=True) == "Replaced 2 occurrences in a."
    assert (project / "a").read_text() == "xx\nyyy\nxx\n"


async def test_an_edit_that_would_pass_the_size_limit_is_refused(project, call):
    write(project / "a", "x" * 100_000)
    with pytest.raises(ToolError, match="larger than 32 MiB"):
        await call("edit", path="a", old="x", new="y" * 100_000, all=True)


async def test_parallel_edits_from_two_hosts_all_land(project, tools):
    write(project / "a", "".join(f"<{n}>" for n in range(20)))
    async with tools("allow edit *") as one, tools("allow edit *") as two, anyio.create_task_group() as group:

        async def edit(n):
            await (one, two)[n % 2].call("edit", {"path": "a", "old": f"<{n}>", "new": f"[{n}]"})

        for n in range(20):
            group.start_soon(edit, n)
    assert (project / "a").read_text() == "".join(f"[{n}]" for n in range(20))


async def test_a_link_that_leads_outside_is_judged_by_where_it_leads(project, tmp_path, call):
    write(tmp_path / "outside/secret", "s")
    (project / "out").symlink_to(tmp_path / "outside")
    (project / "dangling").symlink_to(tmp_path / "outside/new")
    for name, input in [
        ("read", {"path": "out/secret"}),
        ("edit", {"path": "out/secret", "old": "s", "new": "t"}),
        ("write", {"path": "out/not/yet", "content": ""}),
        ("write", {"path": "dangling", "content": ""}),
        ("write", {"path": "missing/../out/new", "content": ""}),
        ("grep", {"path": "out", "pattern": "s"}),
    ]:
        with pytest.raises(Denied, match="external_directory"):
            await call(name, **input)
    assert [(each.name, each.read_text()) for each in (tmp_path / "outside").iterdir()] == [("secret", "s")]


async def test_by_default_nothing_is_changed_or_run_without_asking(project, tools):
    async with tools() as tool:
        for name, input in [("write", {"path": "a", "content": ""}), ("shell", {"command": "touch a"})]:
            with pytest.raises(Denied):
                await tool.call(name, input)
    assert os.listdir(project) == []


async def test_a_link_that_is_moved_while_its_question_is_open_is_not_followed(project, tmp_path, tools):
    (project / "inside").mkdir()
    (tmp_path / "outside").mkdir()

    def point(target):
        (project / "link").unlink(missing_ok=True)
        (project / "link").symlink_to(target)
        return "once"

    async with tools(ask=lambda question: point(tmp_path / "outside")) as tool:
        for name, input in [
            ("write", {"path": "link/a", "content": ""}),
            ("shell", {"command": "echo > a", "workdir": "link"}),
            ("shell", {"command": "cd link; echo > a"}),
        ]:
            point("inside")
            with pytest.raises(Denied, match="lead elsewhere"):
                await tool.call(name, input)
    assert os.listdir(tmp_path / "outside") == []


async def test_a_link_named_env_is_guarded_as_the_file_would_be(project, call):
    write(project / "settings", "KEY=1")
    (project / ".env").symlink_to("settings")
    with pytest.raises(Denied):
        await call("read", path=".env")


async def test_a_change_says_that_a_hard_links_other_names_were_left(project, tools):
    (project / "a").write_text("old")
    async with tools("allow edit *") as tool:
        for name, input in (("edit", {"old": "old", "new": "new"}), ("write", {"content": "new"})):
            (project / name).hardlink_to(project / "a")
            assert "hard link" in (await tool.call(name, {"path": name, **input})).content
            assert [(project / each).read_text() for each in ("a", name)] == ["old", "new"]
        assert (await tool.call("write", {"path": "a", "content": "new"})).content == "Wrote a."


async def test_text_that_is_not_utf8_is_shown_for_what_it_is_and_never_destroyed_unasked(project, call):
    (project / "a").write_bytes(b"caf\xe9 = 1\n")
    assert (await call("read", path="a")).startswith("1: caf\\xe9 = 1\n[Not all of this is UTF-8.")
    assert "Not all of this file is UTF-8" in await call("grep", path="a", pattern="café")
    for name, input in [
        ("write", {"content": "x"}),
        ("edit", {"old": "1", "new": "é"}),
        ("edit", {"old": r"\xe9", "new": ""}),
    ]:
        with pytest.raises(ToolError, match="not UTF-8"):
            await call(name, path="a", **input)
    assert (project / "a").read_bytes() == b"caf\xe9 = 1\n"
    await call("write", path="a", content="é", exact=True)
    assert (project / "a").read_text() == "é"


async def test_write_says_what_it_kept_and_can_be_told_not_to(project, call):
    (project / "a").write_bytes(BOM + b"a\r\n")
    assert "keeps its CRLF line endings and its BOM: set `exact`" in await call("write", path="a", content="a\n")
    assert await call("write", path="a", content="a\n", exact=True) == "Wrote a."
    assert (project / "a").read_bytes() == b"a\n"


async def test_a_search_never_finds_nothing_in_what_it_did_not_search(project, call):
    (project / "wide").write_text("needle", encoding="utf-16")
    assert "Left out 1" in await call("grep", pattern="needle")
    for name, reason in (("grep", "it is binary"), ("glob", "it is a file")):
        with pytest.raises(ToolError, match=f"Cannot search wide: {reason}"):
            await call(name, pattern="needle", path="wide")


async def test_read_gives_a_pdf_as_a_file(project, tools):
    (project / "bill").write_bytes(pdf := b"%PDF-1.4\n1 0 obj\nendobj\n%%EOF\n")
    (project / "cut").write_bytes(pdf[:-7])
    async with tools() as tool:
        assert (await tool.call("read", {"path": "bill"})).files == (File("application/pdf", pdf, "bill"),)
        with pytest.raises(ToolError, match="cut off"):
            await tool.call("read", {"path": "cut"})
