import json
import logging
import os
import subprocess
import sys
import threading
from base64 import b64encode
from pathlib import Path

import anyio
import pytest

from plugscope.kernel.wire import to_json
from plugscope_api import Access, Denied, Plugin, Reference, ReferenceUnavailable, Tool
from tests.agent.sources.repositories import commit, git, repository, serving, tripwire
from tests.support import giving, opened, until, write


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def naming(**references):
    return {"references": references}


def smart_http(repo, admit):
    """Serves `repo` as git's HTTP protocol does, to the requests that `admit` lets in."""

    def answer(request, body):
        if not admit(request):
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        kind, options = ("result", []) if body else ("advertisement", ["--advertise-refs"])
        command = ["git", "upload-pack", "--stateless-rpc", *options, repo]
        done = subprocess.run(command, input=body, capture_output=True, env={**os.environ, "GIT_PROTOCOL": "version=2"})
        return 200, {"Content-Type": f"application/x-git-upload-pack-{kind}"}, done.stdout

    return serving(answer)


async def told(host, here):
    """What one step tells the model of references."""
    system = []

    @Plugin.define("test.listen")
    async def listen(ctx):
        await ctx.session.hook("context", lambda step: system.extend(step.system))

    await host.register(listen)
    await here.session.prompt((await here.session.create()).id, "hello")
    return [json.loads(line) for part in system if "reference material" in part for line in part.split("\n")[1:]]


async def test_the_agent_is_told_of_folders_and_repositories_but_not_hidden_ones(project, repo, tmp_path):
    @Plugin.define("test.notes")
    async def notes(ctx):
        await ctx.reference.transform(lambda refs: refs.add(Reference("notes", "../repo", description="Two\nlines")))

    config = naming(lib={"repository": str(repo)}, quiet={"path": str(repo), "hidden": True}, lost=f"{tmp_path}/no")
    async with opened(project) as (host, here):
        assert await told(host, here) == []
        await host.location(project, config=config)
        await host.register(notes)
        files = await here.reference.resolve("lib")
        assert await told(host, here) == [
            {"name": "lib", "path": str(files)},
            {"name": "lost", "path": f"{tmp_path}/no", "state": "unavailable"},
            {"name": "notes", "path": str(repo), "description": "Two\nlines"},
        ]
        with pytest.raises(ReferenceUnavailable, match="not a folder"):
            await here.reference.resolve("lost")
        for name, expected in {"libs": "Did you mean 'lib'", "": "no reference ''"}.items():
            with pytest.raises(ReferenceUnavailable, match=expected):
                await here.reference.resolve(name)


async def test_a_reference_may_be_read_and_nothing_more(project, repo, tmp_path):
    async def touch(input, call):
        return "done"

    async def allowed(action, path):
        try:
            return bool(await here.tool.call("touch", {"action": action, "path": str(path)}))
        except Denied:
            return False

    tool = Tool(
        name="touch",
        input={"type": "object"},
        execute=touch,
        resources=lambda i: [Access(i["action"], Path(i["path"]))],
    )
    secret = write(tmp_path / "repo-private/key", "k")
    (repo / "out").symlink_to(secret)
    commit(repo, {".env": "K=1"})
    config = naming(lib={"repository": str(repo)}, local=str(repo), pattern=f"{repo}-*")
    config["permission"] = {"edit": "allow"}
    async with opened(project, giving(tool), data=tmp_path / "data") as (host, here):
        await host.location(project, config=config)
        assert (await here.reference.resolve("lib")).is_relative_to(tmp_path / "data")
        for folder in (await here.reference.resolve("lib"), repo):
            assert await allowed("read", folder / "a.txt") and await allowed("grep", folder)
            assert not await allowed("edit", folder / "a.txt")
            assert not await allowed("read", folder / ".env")
            assert not await allowed("read", folder / "out")
        assert not await allowed("read", secret)
        await host.location(project, config={})
        assert not await allowed("read", repo / "a.txt")


async def test_an_untrusted_project_names_nothing_outside_itself(project, repo):
    write(project / "docs/page", "text")
    write(project / "plugscope.json", naming(lib={"repository": str(repo)}, out="../repo", docs="./docs"))
    async with opened(project, trust=False) as (host, here):
        assert [each.id for each in await here.reference.list()] == ["docs"]
        await host.location(project, trust=True)
        assert await here.reference.resolve("out") == repo


async def test_an_untrusted_reference_that_becomes_a_link_opens_nothing(project, repo):
    (project / "docs").mkdir()
    write(project / "plugscope.json", naming(docs="./docs"))
    async with opened(project, trust=False) as (host, here):
        (project / "docs").rmdir()
        (project / "docs").symlink_to(repo)

        @Plugin.define("test.replay")
        async def replay(ctx):
            await ctx.permission.transform(lambda rules: None)

        await host.register(replay)
        with pytest.raises(Denied):
            await here.tool.call("read", {"path": str(repo / "a.txt")})


async def test_a_branch_a_tag_a_commit_and_a_short_name_each_give_their_files(project, repo, home):
    first = git(repo, "rev-parse", "HEAD")
    git(repo, "tag", "-a", "v1", "-m", "v1")
    git(repo, "switch", "-c", "+topic")
    commit(repo, {"a.txt": "topic"})
    git(repo, "switch", "main")
    commit(repo, {"a.txt": "main"})
    write(
        home / ".gitconfig",
        f'[url "{repo.parent}/"]\ninsteadOf = https://github.com/owner/\n[protocol "https"]\nallow = never\n',
    )
    wanted = {"+topic": "topic", "v1": "one\ntwo\n", first: "one\ntwo\n"}
    config = naming(short="owner/repo", **{ref: {"repository": "../repo", "branch": ref} for ref in wanted})
    async with opened(project, config=config) as (_, here):
        for name, text in {**wanted, "short": "main"}.items():
            files = await here.reference.resolve(name)
            assert {path.name: path.read_text() for path in files.iterdir()} == {"a.txt": text}


async def test_files_are_fetched_again_when_asked_or_old_and_a_failure_keeps_them(project, repo):
    async with opened(project, config=naming(lib={"repository": str(repo)})) as (_, here):
        files = await here.reference.resolve("lib")
        commit(repo, {"second": ""})
        assert not (await here.reference.resolve("lib") / "second").exists()
        assert (await here.reference.resolve("lib", refresh=True) / "second").exists()
    commit(repo, {"third": ""})
    os.utime(files, (1, 1))
    async with opened(project, config=naming(lib={"repository": str(repo)})) as (_, here):
        assert await here.reference.resolve("lib") == files
        await until((files / "third").exists)
        repo.rename(repo.with_name("away"))
        with pytest.raises(ReferenceUnavailable, match="'lib' cannot be fetched"):
            await here.reference.resolve("lib", refresh=True)
        assert (await here.reference.resolve("lib") / "third").exists()


async def test_a_slow_repository_delays_neither_the_start_nor_the_end_and_the_next_host_recovers(project, repo):
    asked, release = threading.Event(), threading.Event()
    with smart_http(repo, lambda request: asked.set() or release.wait(30)) as server:
        config = naming(lib=f"http://{server}/repo")
        async with opened(project, config=config) as (host, here):
            assert not asked.is_set()
            assert (await told(host, here))[0]["state"] == "still being fetched"
            await until(asked.is_set)
        release.set()
        async with opened(project, config=config) as (_, here):
            assert (await here.reference.resolve("lib") / "a.txt").exists()


async def test_locations_and_processes_that_want_one_repository_fetch_it_once(project, repo):
    requests, folders = [], []
    script = """if True:
        import anyio, json, sys
        from plugscope import Host
        async def main():
            async with Host.open(store=":memory:", watch=False, config=json.loads(sys.argv[1])) as host:
                here = await host.location(".")
                print("ready", flush=True)
                print(await here.reference.resolve("lib"))
        anyio.run(main)
    """
    everyone = threading.Event()

    async def resolve(workspace):
        folders.append(await (await host.location(project, workspace=workspace)).reference.resolve("lib"))

    with smart_http(repo, lambda request: requests.append(request.command) or everyone.wait(30)) as server:
        config = naming(lib=f"http://{server}/repo")
        command = [sys.executable, "-c", script, json.dumps(config)]
        with subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True) as other:
            async with opened(project, config=config) as (host, _), anyio.create_task_group() as group:
                for workspace in "abc":
                    group.start_soon(resolve, workspace)
                assert await anyio.to_thread.run_sync(other.stdout.readline) == "ready\n"
                everyone.set()
            assert folders == [Path(other.stdout.read().strip())] * 3
    assert requests.count("GET") == 1


async def test_a_password_reaches_the_server_and_nothing_else(project, repo, home, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    program, prompted = tripwire(tmp_path)
    monkeypatch.setenv("GIT_ASKPASS", str(program))
    monkeypatch.setenv("GIT_TRACE", str(home / "commands"))
    write(home / ".gitconfig", "[credential]\nhelper = store\n")
    good = {"Basic " + b64encode(each).decode() for each in (b"me:hunter/$(2)'", b"hunter-token:")}
    with smart_http(repo, lambda request: request.headers["Authorization"] in good) as server:
        bad = {
            "none": f"http://{server}/repo",
            "wrong": f"http://me:hunter3@{server}/repo",
            "raw": f"http://me:hunter/2@{server}/repo",
            "ssh": f"ssh://me:hunter2@{server}/repo",
            "query": f"http://{server}/repo?token=hunter2",
        }
        config = naming(
            lib=f"http://me:hunter%2F$(2)'@{server}/repo", token=f"http://hunter-token@{server}/repo", **bad
        )
        async with opened(project, config=config) as (_, here):
            for name in ("lib", "token"):
                assert (await here.reference.resolve(name) / "a.txt").exists()
            listed = await here.reference.list()
            shown = [to_json(listed), repr(listed)]
            for name in bad:
                with pytest.raises(ReferenceUnavailable) as raised:
                    await here.reference.resolve(name)
                shown.append(str(raised.value))
    assert listed[0].source == f"http://{server}/repo"
    shown += [path.read_text(errors="replace") for path in home.rglob("*") if path.is_file()]
    assert [text for text in (*shown, caplog.text) if "hunter" in text] == []
    assert not prompted.exists()


async def test_a_name_in_the_url_gets_its_password_from_the_users_own_helper(project, repo, home):
    expected = "Basic " + b64encode(b"me:stored").decode()
    with smart_http(repo, lambda request: request.headers["Authorization"] == expected) as server:
        write(home / ".gitconfig", "[credential]\nhelper = store\n")
        write(home / ".git-credentials", f"http://other:no@{server}\nhttp://me:stored@{server}\n")
        async with opened(project, config=naming(lib=f"http://me@{server}/repo")) as (_, here):
            assert (await here.reference.resolve("lib") / "a.txt").exists()


async def test_urls_and_branches_stay_text_and_a_repositorys_attributes_run_nothing(project, tmp_path, home):
    program, tripped = tripwire(tmp_path)
    repo = repository(tmp_path / "repo", {".gitattributes": "* filter=x\n"})
    write(home / ".gitconfig", f'[filter "x"]\nsmudge = {program}\n')
    bad = [{"repository": url} for url in (f"--upload-pack={program}", f"ext::{program}")]
    bad += [{"repository": str(repo), "branch": ref} for ref in (f"--upload-pack={program}", "main:x", "*", "nope")]
    config = naming(lib={"repository": str(repo)}, **{str(number): each for number, each in enumerate(bad)})
    async with opened(project, config=config) as (_, here):
        await here.reference.resolve("lib")
        for number in range(len(bad)):
            with pytest.raises(ReferenceUnavailable):
                await here.reference.resolve(str(number))
    assert not tripped.exists()


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tree_goes_with_the_last_location_that_used_it_or_when_none_has_for_a_month(project, repo, tmp_path):
    config = naming(lib={"repository": str(repo)}, old={"repository": str(repo), "branch": "main"})
    async with opened(project, config=config) as (host, here):
        a, b = [await host.location(project, workspace=name) for name in "ab"]
        shared, old = await a.reference.resolve("lib"), await here.reference.resolve("old")
        assert await b.reference.resolve("lib") == shared
        await host.purge(a)
        assert shared.exists()
        await host.purge(b)
        assert not shared.parent.exists()
        used = await here.reference.resolve("lib")
    for path in (*old.parents[1].glob("*"), old, used, *old.parent.glob("users/*")):
        os.utime(path, (1, 1))
    async with opened(project):
        assert (old.parent.exists(), used.exists()) == (False, True)
