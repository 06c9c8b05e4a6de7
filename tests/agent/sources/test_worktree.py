import shutil

import anyio
import pytest

from plugscope_api import (
    Plugin,
    UnsavedWork,
    Worktree,
    WorktreeCreated,
    WorktreeError,
    WorktreeRemoved,
    WorktreeStrategy,
)
from tests.agent.sources.repositories import commit, git, repository, tripwire
from tests.support import opened, until, write


@pytest.mark.parametrize("trust", [True, False])
async def test_a_worktree_opens_as_a_location_and_its_branch_outlives_it(repo, trust):
    async with opened(repo, trust=trust) as (host, here):
        events = await here.event.subscribe((WorktreeCreated, WorktreeRemoved))
        tree = await here.worktree.create("fix", branch="topic/fix")
        there = await host.location(tree.directory)
        assert (await there.vcs.info()).branch == "topic/fix"
        assert await there.vcs.status() == await here.vcs.status() == []
        assert await here.worktree.list() == await there.worktree.list() == [tree]
        work = commit(tree.directory, {"b.txt": "work"})
        with pytest.raises(WorktreeError, match="from another Location"):
            await there.worktree.remove("fix")
        await here.worktree.remove("fix")
        assert await here.worktree.list() == [] and not tree.directory.exists()
        assert await anext(events) == WorktreeCreated(here.ref, tree)
        assert await anext(events) == WorktreeRemoved(here.ref, tree)
        again = await here.worktree.create("fix", branch="topic/fix")
        assert git(again.directory, "rev-parse", "HEAD") == work


async def test_config_says_where_worktrees_go_and_start_says_what_they_hold(repo, tmp_path):
    commit(repo, {"later": "x"})
    async with opened(repo, config={"worktree": {"directory": str(tmp_path / "odd\ntrees")}}) as (_, here):
        tree = await here.worktree.create("old", start="HEAD~")
        assert await here.worktree.list() == [Worktree(tmp_path / "odd\ntrees/old", "git", "old")]
        assert sorted(path.name for path in tree.directory.iterdir()) == [".git", "a.txt"]


async def test_bad_names_and_refs_are_refused_and_leave_nothing(repo, tmp_path):
    trees, elsewhere = tmp_path / "trees", tmp_path / "elsewhere"
    trees.mkdir(), elsewhere.mkdir()
    (trees / "link").symlink_to(elsewhere)
    async with opened(repo, config={"worktree": {"directory": str(trees)}}) as (_, here):
        for name in ("", ".", "..", "../up", "a/b", str(elsewhere), "-f", "a\n", "a\0", "x" * 101, "link", "a..b"):
            with pytest.raises(WorktreeError):
                await here.worktree.create(name)
        refs = [{"branch": each} for each in ("--force", "@{-1}", "", "main", "HEAD")]
        for options in (*refs, {"start": "--lock"}, {"branch": "main", "start": "HEAD"}, {"strategy": "nope"}):
            with pytest.raises(WorktreeError):
                await here.worktree.create("ok", **options)
        for wanted in (repo, elsewhere, "..", "--force"):
            with pytest.raises(WorktreeError, match="There is no worktree"):
                await here.worktree.remove(wanted, discard="everything")
    assert [*trees.iterdir(), *elsewhere.iterdir()] == [trees / "link"]
    assert git(repo, "branch") == "* main"


async def test_of_two_who_want_one_name_one_gets_it(repo):
    outcomes = []

    async def create():
        try:
            outcomes.append(await here.worktree.create("same"))
        except WorktreeError:
            outcomes.append(None)

    async with opened(repo) as (_, here):
        async with anyio.create_task_group() as group:
            group.start_soon(create), group.start_soon(create)
        assert outcomes == [None, *await here.worktree.list()]


async def test_a_cancelled_create_leaves_the_name_free(repo, tmp_path):
    hook = write(repo / ".git/hooks/post-checkout", f"#!/bin/sh\ntouch '{tmp_path}/began'\nexec sleep 60\n")
    hook.chmod(0o755)

    async def create():
        await here.worktree.create("slow")

    async with opened(repo) as (_, here):
        async with anyio.create_task_group() as group:
            group.start_soon(create)
            await until((tmp_path / "began").exists)
            group.cancel_scope.cancel()
        assert await here.worktree.list() == []
        hook.unlink()
        assert (await here.worktree.create("slow")).branch == "slow"


async def test_a_failed_create_does_not_forget_the_moved_worktree_that_had_its_name(repo):
    async with opened(repo) as (_, here):
        tree = await here.worktree.create("work")
        moved = tree.directory.rename(tree.directory.with_name("moved"))
        with pytest.raises(WorktreeError, match="already registered"):
            await here.worktree.create("work", branch="other")
    assert git(moved, "branch", "--show-current") == "work"


def modified(tree):
    write(tree / "a.txt", "edited")


def untracked_and_hidden_from_status(tree):
    git(tree, "config", "status.showUntrackedFiles", "no")
    write(tree / "notes", "only here")


def assumed_unchanged(tree):
    git(tree, "update-index", "--assume-unchanged", "a.txt")
    modified(tree)


def skipped(tree):
    git(tree, "update-index", "--skip-worktree", "a.txt")
    modified(tree)


def detached(tree):
    git(tree, "switch", "--detach")
    commit(tree, {"b": "only here"})


def left_behind(tree):
    detached(tree)
    git(tree, "switch", "work")


def under_a_private_ref(tree):
    git(tree, "update-ref", "refs/worktree/saved", commit(tree, {"b": "only here"}))
    git(tree, "reset", "--hard", "HEAD~")


def autostashed(tree):
    modified(tree)
    git(tree, "rebase", "--autostash", "--exec", "false", "--root", check=False)


def inside_a_submodule(tree):
    repository(tree / "inner")
    commit(tree, {})


def detached_and_moved_away(tree):
    detached(tree)
    tree.rename(tree.with_name("moved"))


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (modified, "uncommitted.*'a.txt'"),
        (untracked_and_hidden_from_status, "untracked.*'notes'"),
        (assumed_unchanged, "assume-unchanged"),
        (skipped, "skip-worktree"),
        (detached, "on no branch"),
        (left_behind, "on no branch"),
        (under_a_private_ref, "on no branch"),
        (autostashed, "unfinished rebase"),
        (inside_a_submodule, "submodules"),
        (detached_and_moved_away, "on no branch"),
    ],
)
async def test_work_that_exists_only_in_a_worktree_goes_only_when_asked(repo, make, named):
    async with opened(repo) as (_, here):
        tree = await here.worktree.create("work")
        make(tree.directory)
        with pytest.raises(UnsavedWork, match=named):
            await here.worktree.remove("work", discard="ignored")
        assert len(await here.worktree.list()) == 1
        await here.worktree.remove(tree.directory, discard="everything")
        assert await here.worktree.list() == []


async def test_ignored_files_go_only_when_asked(repo):
    commit(repo, {".gitignore": ".env\nbuild/\n"})
    async with opened(repo) as (_, here):
        tree = await here.worktree.create("work")
        write(tree.directory / ".env", "KEY=1")
        write(tree.directory / "build/out", "x")
        write(tree.directory / "new/deep/.env", "KEY=2")
        with pytest.raises(UnsavedWork, match="'.env', 'build/', 'new/.*discard=\"ignored\""):
            await here.worktree.remove("work")
        with pytest.raises(WorktreeError, match="Did you mean 'everything'"):
            await here.worktree.remove("work", discard="everythin")
        await here.worktree.remove("work", discard="ignored")
        assert not tree.directory.exists()


async def test_a_locked_worktree_and_one_that_holds_another_stay_and_a_vanished_one_can_go(repo):
    async with opened(repo) as (_, here):
        tree = await here.worktree.create("work")
        git(repo, "worktree", "add", "--lock", tree.directory / "inner")
        with pytest.raises(WorktreeError, match="holds the worktree"):
            await here.worktree.remove("work", discard="everything")
        with pytest.raises(WorktreeError, match="is locked"):
            await here.worktree.remove("inner", discard="everything")
        git(repo, "worktree", "unlock", "inner")
        shutil.rmtree(tree.directory / "inner")
        await here.worktree.remove("inner")
        assert await here.worktree.list() == [tree]


@pytest.mark.parametrize("name", ["post-checkout", "reference-transaction", "included filter", "hook in config"])
async def test_a_repositorys_hooks_and_filters_run_only_once_it_is_trusted(repo, tmp_path, name):
    program, tripped = tripwire(tmp_path)
    if name == "included filter":
        commit(repo, {".gitattributes": "* filter=x\n"})
        write(repo / ".git/more", f'[filter "x"]\nsmudge = {program}\nclean = {program}\nrequired = true\n')
        git(repo, "config", "includeIf.gitdir:**/worktrees/**.path", "more")
    elif name == "hook in config":
        if [*map(int, git(repo, "version").split()[2].split(".")[:2])] < [2, 54]:
            pytest.skip("this git reads no hooks from config")
        git(repo, "config", "hook.x.command", f"touch {tripped} #")
        for event in ("reference-transaction", "post-index-change", "post-checkout"):
            git(repo, "config", "--add", "hook.x.event", event)
    else:
        (repo / ".git/hooks").mkdir()
        shutil.copy(program, repo / ".git/hooks" / name)
    async with opened(repo, trust=False) as (host, here):
        tree = await here.worktree.create("first")
        write(tree.directory / "a.txt", "one\ntwo\n")  # the same text, which git must now read to know
        await here.worktree.remove("first")
        assert not tripped.exists()
        await host.location(repo, trust=True)
        await here.worktree.create("second")
        assert tripped.exists()


async def test_a_plugin_adds_a_strategy_for_a_project_that_git_does_not_know(tmp_path):
    made = []

    def create(request):
        made.append(Worktree(request.directory, "copy"))
        return made[-1]

    @Plugin.define("test.copy")
    async def copying(ctx):
        strategy = WorktreeStrategy(id="copy", create=create, list=made.copy, remove=lambda tree, _: made.remove(tree))
        await ctx.worktree.transform(lambda strategies: strategies.add(strategy))

    async with opened(tmp_path, copying) as (_, here):
        assert [each.id for each in await here.worktree.strategies()] == ["git", "copy"]
        with pytest.raises(WorktreeError, match="not in a git repository"):
            await here.worktree.create("one", strategy="git")
        tree = await here.worktree.create("one")
        assert await here.worktree.list() == [tree]
        await here.worktree.remove("one")
    assert made == []
