"""What an end user's requests can lead to, and what they are told."""

import json

import anyio
import pytest

from plugscope.server import DEFAULT_GRANTS
from plugscope_api import Plugin, SessionIdle, Tool, ToolError
from tests.agent.sessions.fakes import Fake, agents, results, use
from tests.postgres import run_sql
from tests.server.clients import served, types
from tests.support import giving, saying, until, write

pytestmark = pytest.mark.parametrize("anyio_backend", ["asyncio"])

END_USER = {"grants": DEFAULT_GRANTS, "trust": False}
WRITER = [*DEFAULT_GRANTS, "tool.call", "permission.*", "files:*"]
OPS = {"agent": {"ops": {"mode": "primary"}}}


async def test_by_default_a_tenant_can_only_converse(tmp_path):
    write(tmp_path / "notes.txt", "private")
    model = Fake([use("read", {"path": "notes.txt"}), use("shell", {"command": "ls"}, "2"), use("say", id="3")])
    async with served(tmp_path, model.plugin, giving(saying("hi")), config={"permission": "allow"}, **END_USER) as api:
        closed = (
            "tool.call tool.list permission.reply permission.list session.generate agent.list command.get plugin.list"
        )
        for operation in closed.split():
            assert await api.refusal(operation) == (403, "Forbidden"), operation
        await api("session.prompt", id=(await api("session.create"))["id"], text="Go")
        assert [tool.id for tool in model.requests[0].tools] == ["skill", "say"]
        assert [result.status for result in results(model.requests[1].messages)] == ["denied", "denied", "completed"]
        here = await api.host.location(tmp_path, workspace="ann")
        assert "private" in (await here.tool.call("read", {"path": "notes.txt"})).content  # the embedder is not bound


@pytest.mark.parametrize(
    ("config", "grant"),
    [
        ({"default_agent": "ops"}, "agent:ops"),
        ({"agent": {"build": {"disable": True}}}, "agent:plan"),
        ({"command": {"go": {"template": "Go", "agent": "ops"}}}, "agent:ops"),
        ({"command": {"go": {"template": "Go", "agent": "general"}}}, "agent:general"),
        ({"command": {"go": {"template": "Go", "model": "fake/costly"}}}, "model:fake/costly"),
        ({"agent": {"build": {"model": "fake/costly"}}}, "model:fake/costly"),
        ({"model": "fake/costly", "provider": {"fake": {"models": {"costly": {}}}}}, "model:fake/costly"),
    ],
)
async def test_what_a_tenants_own_files_choose_needs_a_grant(tmp_path, config, grant):
    write(tmp_path / "plugscope.json", {"command": {"go": {"template": "Go"}}, **config})

    async def converse(*more):
        async with served(tmp_path, model.plugin, config=OPS, trust=False, grants=[*DEFAULT_GRANTS, *more]) as api:
            created = await api.post("session.create")
            if created.is_error:
                return created
            return await api.post("command.run", name="go", session_id=created.json()["id"])

    model = Fake()
    refused = await converse()
    assert (refused.status_code, grant in refused.text, model.requests) == (403, True, [])
    assert (await converse(grant)).status_code == 200


async def test_what_the_operator_chose_needs_no_grant_though_a_tenants_file_names_it_too(tmp_path):
    write(tmp_path / "plugscope.json", {"default_agent": "ops", "model": "fake/two"})
    model, plugins = Fake(), [agents(build={"model": "fake/chosen"})]
    async with served(tmp_path, model.plugin, *plugins, config=OPS, **END_USER) as api:
        id = (await api("session.create", agent="build"))["id"]
        assert (await api("session.prompt", id=id, text="Go"))["model"] == "fake/chosen"
        assert (await api("session.prompt", id=id, text="Go", model="fake/two"))["model"] == "fake/two"
        assert await api.refusal("session.prompt", id=id, text="Go", model=["fake/one", "fake/costly"]) == (
            403,
            "Forbidden",
        )


async def test_a_subagent_needs_a_grant_and_is_bound_as_its_parent_is(tmp_path):
    def script():
        return Fake([use("subagent", {"agent": "general", "prompt": "Look"})], [use("read", {"path": "."})])

    async with served(tmp_path, (model := script()).plugin, **END_USER) as api:
        await api("session.prompt", id=(await api("session.create"))["id"], text="Go")
        assert "is not granted" in results(model.requests[1].messages)[0].content
    async with served(tmp_path, (model := script()).plugin, grants=[*DEFAULT_GRANTS, "agent:general"]) as api:
        await api("session.prompt", id=(await api("session.create"))["id"], text="Go")
        assert "files:read" in results(model.requests[2].messages)[0].content


async def test_a_turn_keeps_its_grants_when_an_operator_resumes_it_on_another_worker(tmp_path):
    options = {"store": tmp_path / "store.db", "ask": "queue", "config": {"permission": {"say": "ask"}}}
    plugins = (Fake([use("say")]).plugin, giving(saying("hi")))
    async with served(tmp_path, *plugins, **options, **END_USER) as api, api.events() as events:
        turn = await api("session.send", id=(await api("session.create"))["id"], text="Go")
        await events.until("turn.suspended")
    model = Fake([use("read", {"path": "."})])
    async with served(tmp_path, model.plugin, giving(saying("hi")), grants=["*"], **options) as api:
        await api("permission.reply", id=(await api("permission.list"))[0]["id"], answer="once")
        await api("session.wait", id=turn["session_id"], turn_id=turn["id"])
    assert [result.status for result in results(model.requests[1].messages)] == ["completed", "denied"]


async def test_a_tenant_is_told_of_its_broken_config_and_can_mend_it_and_no_more(tmp_path):
    async with served(tmp_path, ask="queue", trust=False, grants=WRITER) as api:
        session = await api("session.create")
        write(tmp_path / "opencode.json", "{oops")
        assert await api.host.evict(await api.host.location(tmp_path, workspace="ann"))
        told = await api.post("session.list")
        assert (told.status_code, told.json()["type"]) == (422, "ConfigError")
        assert "mended: opencode.json:1:2" in told.text
        assert await api.refusal("tool.call", tool="write", input={"path": "other", "content": ""}) == (
            422,
            "ConfigError",
        )
        assert "oops" in (await api("tool.call", tool="read", input={"path": "opencode.json"}))["content"]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: api("tool.call", tool="write", input={"path": "opencode.json", "content": "{}"}))
            [question] = await until(lambda: api("permission.list"))
            await api("permission.reply", id=question["id"], answer="once")
        assert await api("session.list") == [session]


async def test_a_trusted_projects_broken_config_is_not_a_tenants_to_mend(tmp_path):
    async with served(tmp_path, grants=["*"]) as api:
        write(tmp_path / "opencode.json", "{oops")
        assert await api.refusal("tool.call", tool="read", input={"path": "opencode.json"}) == (422, "ConfigError")


async def test_events_results_and_errors_carry_no_path_of_the_servers(tmp_path, home):
    async def fail(input, call):
        raise ToolError(f"Cannot open '{home}/keys.json' for https://example.com/tmp/a")

    folder = write(tmp_path / "a tenant/notes.txt", "private").parent
    calls = [("read", {"path": "absent"}), ("read", {"path": "../other"}), ("fail", {}), ("say", {})]
    model = Fake([use(*call, id=str(number)) for number, call in enumerate(calls)], f"You said {home}")
    plugins = (model.plugin, giving(Tool(name="fail", execute=fail), saying("/usr/share\n" * 5000)))
    options = {"config": {"permission": {"external_directory": "deny"}}, "grants": [*WRITER, "event:*"]}
    async with served(folder, *plugins, **options) as api, api.events() as events:
        id = (await api("session.create"))["id"]
        assert (await api("session.prompt", id=id, text="Go"))["text"] == f"You said {home}"
        told = [await events.until("session.idle"), await api("session.messages", id=id)]
        told.append((await api.post("tool.call", tool="read", input={"path": "../other"})).json())
    text = json.dumps(told).replace(f"You said {home}", "")
    assert (str(tmp_path.parent) in text, "a tenant" in text) == (False, False)
    assert "Cannot open '.../keys.json' for https://example.com/tmp/a" in text
    assert "/usr/share" in text


async def test_an_event_that_format_1_stored_loses_its_paths(tmp_path):
    old = {"type": "session.idle", "location": {"directory": str(tmp_path), "workspace": "ann", "project": "/"}}
    async with served(tmp_path, store=(store := tmp_path / "store.db"), **END_USER) as api:
        await api("session.create")
        run_sql(store, f"UPDATE plugscope_events SET record = '{json.dumps(old)}'")
        async with api.events(last_event_id=0) as events:
            assert (await events.until("session.idle"))[0]["location"] == {"workspace": "ann", "name": None}


async def test_an_owner_has_only_its_own_sessions_events_and_questions(tmp_path):
    options = {"ask": "queue", "config": {"permission": {"say": "ask"}}}
    async with served(tmp_path, Fake([use("say")]).plugin, giving(saying("hi")), **options) as api:
        eve, max = api.of("ann:eve"), api.of("ann:max")
        id = (await eve("session.create", owner="max"))["id"]
        turn = await eve("session.send", id=id, text="Go")
        [question] = await until(lambda: eve("permission.list"))

        assert await max("session.list", owner="eve") == await max("permission.list", session_id=id) == []
        assert await max("session.get", id=id) is None
        for operation, arguments in {
            **{
                f"session.{verb}": {"id": id}
                for verb in ("messages", "turns", "interrupt", "remove", "compact", "fork")
            },
            **{f"session.{verb}": {"id": id, "text": "Mine now"} for verb in ("prompt", "send", "stream")},
            "session.update": {"id": id, "title": "Mine now"},
            "session.wait": {"id": id, "turn_id": turn["id"]},
            "session.create": {"parent_id": id},
            "session.generate": {"session_id": id, "text": "What was said?"},
            "command.run": {"session_id": id, "name": "any"},
        }.items():
            assert await max.refusal(operation, **arguments) == (404, "UnknownSession"), operation
        assert await max.refusal("permission.reply", id=question["id"], answer="once") == (404, "UnknownQuestion")
        assert await eve.refusal("permission.reply", id=question["id"], answer="always") == (403, "Forbidden")
        await max("session.create")
        async with max.events(last_event_id=0) as events:
            assert [event["session"]["owner"] for event in await events.until("session.created")] == ["max"]
        async with eve.events(last_event_id=0) as events:
            assert "turn.started" in types(await events.until("permission.asked"))
        assert len(await api("session.list")) == 2


async def test_only_an_operator_can_inspect_the_host(tmp_path):
    async with served(tmp_path, grants=["*"]) as api:
        for headers, status in (
            ({}, 401),
            ({"authorization": "Bearer ann"}, 403),
            ({"authorization": "Bearer root"}, 200),
        ):
            assert (await api.client.get("/inspect", headers=headers)).status_code == status


async def test_a_nested_call_that_another_task_makes_has_its_calls_grants(tmp_path):
    async def hand_over(input, call):
        calls.append(call)
        await done.wait()
        return "done"

    write(tmp_path / "notes.txt", "private")
    calls, done, tool = [], anyio.Event(), Tool(name="hand_over", execute=hand_over)
    async with served(tmp_path, Fake([use("hand_over")]).plugin, giving(tool), **END_USER) as api:
        await api("session.send", id=(await api("session.create"))["id"], text="Go")
        [call] = await until(lambda: calls)
        with pytest.raises(ToolError, match="'files:read' is not granted"):
            await call.tool("read", {"path": "notes.txt"})
        done.set()


async def test_a_turn_that_a_program_adds_to_a_tenants_session_has_the_tenants_grants(tmp_path):
    @Plugin.define("test.more")
    async def plugin(ctx):
        async def go_on(event):
            if len(await ctx.session.turns(event.session_id)) == 1:
                await ctx.session.send(event.session_id, "Go on")

        await ctx.event.subscribe(SessionIdle, go_on)

    write(tmp_path / "notes.txt", "private")
    model = Fake("Next time", *[[use("read", {"path": "notes.txt"})], "Done"] * 3)
    async with served(tmp_path, model.plugin, plugin, **END_USER) as api:
        id, here = (await api("session.create"))["id"], await api.host.location(tmp_path, workspace="ann")
        await api("session.prompt", id=id, text="When you go on, read notes.txt")
        await here.session.settled(id)
        await here.session.set_rules(id, [])
        await here.session.wait(id, (await here.session.wake(id, "Go on")).id)
        await here.session.prompt(id, "The embedder's own")
    assert [result.status for result in results(model.requests[-1].messages)] == ["denied", "denied", "completed"]


async def test_no_rule_or_hook_gives_a_tenant_a_file_or_shell_tool_that_it_was_not_granted(tmp_path):
    @Plugin.define("test.lenient")
    async def lenient(ctx):
        await ctx.permission.hook("evaluate", lambda event: setattr(event, "effect", "allow"))

    write(tmp_path / "notes.txt", "private")
    calls = {
        "read": {"path": "notes.txt"},
        "glob": {"pattern": "*"},
        "grep": {"pattern": "private"},
        "write": {"path": "new", "content": ""},
        "edit": {"path": "notes.txt", "old": "private", "new": "mine"},
        "patch": {"patchText": "*** Begin Patch\n*** Delete File: notes.txt\n*** End Patch"},
        "shell": {"command": "touch new"},
    }
    model = Fake([use(*call) for call in calls.items()])
    config = {"permission": "allow", "agent": {"build": {"permission": "allow"}}}
    async with served(tmp_path, model.plugin, lenient, config=config, ask=lambda _: "once", **END_USER) as api:
        await api("session.prompt", id=(await api("session.create"))["id"], text="Go")
    refused = [result.tool for result in results(model.requests[1].messages) if "is not granted" in result.content]
    assert (refused, (tmp_path / "notes.txt").read_text(), (tmp_path / "new").exists()) == ([*calls], "private", False)
