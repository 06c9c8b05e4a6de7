import os
import subprocess

import pytest
from returns.result import Failure

from plugscope_api import Branch, FileChange, Plugin, VcsBackend, VcsError, VcsInfo
from plugscope_runtime import run
from tests.agent.sources.repositories import commit, git, repository, tripwire
from tests.support import opened, write

ODD = ["-rf", "a b", 'q"uote', "new\nline", "tab\t", "*", ":(top)x", "é,ü", os.fsdecode(b"\xff"), "diff --git a"]


async def test_a_folder_outside_version_control_has_no_info_and_a_typed_failure(tmp_path):
    async with opened(tmp_path) as (_, here):
        assert await here.vcs.info() is None
        result = await run(here.vcs.status())
    assert isinstance(result, Failure) and "not under any version control" in str(result.failure())


async def test_info_and_branches_follow_the_checkout(repo, tmp_path):
    git(repo, "branch", "-m", "trunk")
    git(tmp_path, "clone", repo, "copy")
    copy, head = tmp_path / "copy", git(repo, "rev-parse", "HEAD")
    git(copy, "switch", "-c", "topic/x")
    git(copy, "tag", "topic/x")
    (copy / "sub").mkdir()
    async with opened(copy / "sub") as (_, here):
        assert await here.vcs.info() == VcsInfo("git", copy, "topic/x", head, "trunk")
        assert await here.vcs.branches() == [
            Branch("topic/x", head, current=True),
            Branch("trunk", head, upstream="origin/trunk"),
            Branch("origin/trunk", head, remote=True),
        ]
        git(copy, "switch", "--detach")
        assert (await here.vcs.info()).branch is None


async def test_a_repository_with_no_commit_answers_everything(tmp_path):
    git(tmp_path, "init", "--initial-branch=main")
    write(tmp_path / "new.txt", "hello\n")
    async with opened(tmp_path) as (_, here):
        assert await here.vcs.info() == VcsInfo("git", tmp_path, "main")
        assert await here.vcs.branches() == []
        assert [(each.path, each.additions) for each in await here.vcs.diff()] == [("new.txt", 1)]


async def test_status_and_diff_tell_each_kind_of_change_and_write_nothing(repo):
    commit(repo, {"gone": "x\n", "old": "same\n" * 9, "link": "was a file\n", "touched": "t\n", ".gitignore": "*.log"})
    git(repo, "mv", "old", "new")
    write(repo / "a.txt", "one\n++two\n--three\n")
    write(repo / "dir/fresh", "f\n")
    write(repo / "x.log", "ignored")
    (repo / "blob").write_bytes(b"\0\1")
    (repo / "gone").unlink()
    (repo / "link").unlink()
    (repo / "link").symlink_to("a.txt")
    os.utime(repo / "touched", (1, 1))
    before = {path: path.read_bytes() for path in repo.glob(".git/**/*") if path.is_file()}
    async with opened(repo) as (_, here):
        assert await here.vcs.status() == [
            FileChange("a.txt", "modified"),
            FileChange("gone", "deleted"),
            FileChange("link", "modified"),
            FileChange("new", "renamed", "old", staged=True),
            FileChange("blob", "untracked"),
            FileChange("dir/fresh", "untracked"),
        ]
        assert [(d.path, d.kind, d.additions, d.deletions, d.old_path) for d in await here.vcs.diff()] == [
            ("a.txt", "modified", 2, 1, None),
            ("blob", "untracked", 0, 0, None),
            ("dir/fresh", "untracked", 1, 0, None),
            ("gone", "deleted", 0, 1, None),
            ("link", "modified", 1, 1, None),
            ("new", "renamed", 0, 0, "old"),
        ]
    assert {path: path.read_bytes() for path in repo.glob(".git/**/*") if path.is_file()} == before


async def test_the_patches_rebuild_the_working_copy_whatever_the_names_and_the_users_config(repo, tmp_path):
    commit(repo, dict.fromkeys(ODD[::2], "old\n"))
    git(tmp_path, "clone", repo, "copy")
    for key, value in {"diff.noprefix": "true", "color.ui": "always", "diff.external": "false"}.items():
        git(repo, "config", key, value)
    for number, name in enumerate(ODD):
        write(repo / name, f"diff --git {number}\n")
    async with opened(repo) as (_, here):
        diffs = await here.vcs.diff()
        assert {each.path for each in await here.vcs.status()} == set(ODD)
        assert [each.path for each in await here.vcs.diff(paths=["*", "-rf"])] == ["*", "-rf"]
    assert all(f"+diff --git {ODD.index(each.path)}\n" in each.patch for each in diffs)
    subprocess.run(["git", "apply"], cwd=tmp_path / "copy", input="".join(d.patch for d in diffs).encode(), check=True)
    assert [(tmp_path / "copy" / name).read_text() for name in ODD] == [(repo / name).read_text() for name in ODD]


async def test_a_diff_against_a_branch_starts_where_the_two_parted_and_conflicts_show(repo):
    git(repo, "branch", "topic")
    commit(repo, {"theirs": "t\n", "a.txt": "main\n"})
    git(repo, "switch", "topic")
    commit(repo, {"a.txt": "one\ntopic\n"})
    async with opened(repo) as (_, here):
        assert await here.vcs.diff() == []
        (diff,) = await here.vcs.diff("main", context=0)
        assert diff.patch.endswith("-two\n+topic\n") and "\n one" not in diff.patch
        git(repo, "merge", "main", check=False)
        assert FileChange("a.txt", "conflicted") in await here.vcs.status()
        assert "+<<<<<<<" in (await here.vcs.diff())[0].patch


async def test_refs_and_paths_stay_text(repo, tmp_path):
    async with opened(repo) as (_, here):
        for base in (f"--output={tmp_path}/written", "--all", "^HEAD", "HEAD:a.txt", "a\0b", "", "nope"):
            with pytest.raises(VcsError):
                await here.vcs.diff(base)
        assert await here.vcs.diff(paths=[f"--output={tmp_path}/written"]) == []
        with pytest.raises(VcsError, match="stay inside"):
            await here.vcs.diff(paths=["../x"])
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("key", ["core.fsmonitor", "filter.a=b.clean", "submodule"])
async def test_a_repositorys_own_programs_run_only_once_it_is_trusted(repo, tmp_path, key):
    program, tripped = tripwire(tmp_path)
    target = repo
    if key == "submodule":
        target, key = repository(repo / "inner"), "filter.inner.clean"
    commit(target, {".gitattributes": f"a.txt filter={key.split('.')[1]} diff=x\n"})
    commit(repo, {})
    write(target / "a.txt", "one\nowt\n")
    git(target, "config", key, "touch " + str(tripped) if key == "core.fsmonitor" else program)
    git(target, "config", "diff.x.textconv", program)
    git(target, "config", "diff.x.command", program)
    async with opened(repo, trust=False) as (host, here):
        await here.vcs.info(), await here.vcs.branches(), await here.vcs.status(), await here.vcs.diff()
        assert not tripped.exists()
        await host.location(repo, trust=True)
        await here.vcs.status()
        assert tripped.exists()


async def test_neither_an_untrusted_config_nor_the_environment_points_git_elsewhere(repo, tmp_path, monkeypatch):
    other = repository(tmp_path / "other", {"private": "text\n"})
    git(repo, "config", "core.worktree", other)
    monkeypatch.setenv("GIT_DIR", str(other / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(other / ".git/index"))
    async with opened(repo, trust=False) as (_, here):
        assert await here.vcs.status() == await here.vcs.diff() == []


async def test_an_untrusted_project_cannot_borrow_another_repository_but_a_submodule_has_its_own(repo, tmp_path):
    write(tmp_path / "file/.git", f"gitdir: {repo}/.git\n")
    (tmp_path / "link").mkdir()
    (tmp_path / "link/.git").symlink_to(repo / ".git")
    for name, text in {"HEAD": "ref: refs/heads/main", "commondir": f"{repo}/.git", "gitdir": "../.git"}.items():
        write(tmp_path / "common/.git" / name, text)
    git(repository(tmp_path / "outer"), "submodule", "add", repo, "inner")
    async with opened(tmp_path / "outer/inner", trust=False) as (host, here):
        assert await here.vcs.status() == []
        for name in ("file", "link", "common"):
            with pytest.raises(VcsError, match="outside the project"):
                await (await host.location(tmp_path / name)).vcs.diff()


async def test_an_untrusted_partial_clone_runs_no_command_to_fetch_what_it_lacks(repo, tmp_path):
    blob = git(repo, "rev-parse", "HEAD:a.txt")
    (repo / ".git/objects" / blob[:2] / blob[2:]).unlink()
    write(repo / "a.txt", "changed")
    origin = {"url": repository(tmp_path / "origin"), "promisor": "true", "uploadpack": f"touch {tmp_path}/tripped #"}
    for key, value in origin.items():
        git(repo, "config", f"remote.origin.{key}", value)
    async with opened(repo, trust=False) as (host, here):
        for trust in (False, True):
            await host.location(repo, trust=trust)
            with pytest.raises(VcsError):
                await here.vcs.diff()
            assert (tmp_path / "tripped").exists() == trust


async def test_a_missing_git_is_named(repo, monkeypatch):
    monkeypatch.setenv("PATH", str(repo))
    async with opened(repo) as (_, here):
        with pytest.raises(VcsError, match="Cannot run git"):
            await here.vcs.info()


async def test_a_plugins_backend_serves_where_it_finds_a_working_copy(repo):
    @Plugin.define("test.jj")
    async def jujutsu(ctx):
        root = ctx.location.project

        async def info():
            return VcsInfo("jj", root)

        backend = VcsBackend(id="jj", detect=(root / ".jj").exists, info=info, branches=list, status=list, diff=list)
        await ctx.vcs.transform(lambda backends: backends.add(backend))

    @Plugin.define("test.default")
    async def prefer_git(ctx):
        await ctx.vcs.transform(lambda backends: backends.set_default("git"))

    async with opened(repo, jujutsu) as (host, here):
        assert (await here.vcs.info()).backend == "git"
        (repo / ".jj").mkdir()
        assert (await here.vcs.info()).backend == "jj"
        await host.register(prefer_git)
        assert (await here.vcs.info()).backend == "git"
