"""What a plugin can learn of a prompt, a request and its host, and what its commands can send."""

import pytest

import plugscope
from plugscope_api import Command, ModelError, Namespace, Plugin, Rule, SessionError, Tool
from tests.agent.sessions.fakes import Fake, hooking, results, texts, use
from tests.support import cli, giving, opened, saying, write


async def test_the_request_hooks_are_told_what_a_request_is_for(tmp_path):
    kinds, retried = [], []
    hooks = [
        hooking("title", lambda event: setattr(event, "title", None), id="test.title"),
        hooking("model.request", lambda event: kinds.append(event.kind)),
        hooking("retry", lambda event: retried.append(event.kind), id="test.retry"),
    ]
    async with opened(tmp_path, Fake(ModelError("no title today")).plugin, *hooks) as (_, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        await here.session.compact(session.id)
        await here.session.generate("aside", session_id=session.id)
    assert (kinds, retried) == (["title", "primary", "compaction", "generate"], ["title"])


async def test_a_prompts_metadata_is_edited_by_hooks_stored_and_kept_from_the_model(tmp_path):
    fake, given = Fake(), {"ticket": 7}
    stamp = hooking("prompt", lambda event: event.metadata.update(seen=True))
    async with opened(tmp_path, fake.plugin, stamp) as (_, here):
        session = await here.session.create()
        with pytest.raises(SessionError, match="cannot be stored"):
            await here.session.prompt(session.id, "go", metadata={"f": object()})
        await here.session.prompt(session.id, "go", metadata=given)
        assert [each.metadata for each in await here.session.messages(session.id)] == [{"ticket": 7, "seen": True}, {}]
    assert (given, fake.requests[0].messages[0].metadata) == ({"ticket": 7}, {})


async def test_a_command_sends_no_prompt_or_several_to_the_session_that_it_runs_in(tmp_path):
    @Plugin.define("test.commands")
    async def plugin(ctx):
        async def each(call):
            for word in call.arguments.split():
                await ctx.session.prompt(call.session_id, word)

        await ctx.command.transform(lambda commands: commands.add(Command("each", execute=each, subagent=True)))

    async with opened(tmp_path, Fake().plugin, plugin) as (_, here):
        session = await here.session.create()
        assert await here.command.run("each", "a b", session_id=session.id) is None
        [child] = await here.session.list(parent_id=session.id)
        assert texts(await here.session.messages(child.id)) == ["a", "done", "b", "done"]
        assert await here.session.messages(session.id) == []


def test_run_prints_the_note_of_a_command_that_sends_no_prompt(tmp_path):
    source = """
        from plugscope_api import Command, Plugin

        @Plugin.define("test.version")
        async def plugin(ctx):
            async def version(call):
                await ctx.session.note(call.session_id, ctx.host_version)

            await ctx.command.transform(lambda commands: commands.add(Command("version", execute=version)))
        """
    write(tmp_path / ".plugscope/plugins/version.py", source)
    ran = cli("run", "--trust", "--command", "version", cwd=tmp_path)
    assert (ran.returncode, ran.stdout) == (0, f"{plugscope.__version__}\n"), ran.stderr


async def test_an_editor_reads_the_default_so_far(tmp_path):
    seen = []

    def switch(models):
        before = models.default()
        models.set_default("fake/two")
        seen.append((before, models.default()))

    @Plugin.define("test.switch")
    async def plugin(ctx):
        await ctx.model.transform(switch)

    async with opened(tmp_path, Fake().plugin, plugin):
        assert {*seen} == {("fake/one", "fake/two")}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])  # as Code Mode is
async def test_code_mode_shows_and_searches_a_namespaces_description(tmp_path, anyio_backend):
    tools = giving(Tool(name="open", namespace="desk", execute=saying("opened").execute))
    fake, about = Fake(), {"desk": "Customer\ntickets", "empty": "Has no tools"}

    @Plugin.define("test.namespaces")
    async def plugin(ctx):
        await ctx.tool.namespace.transform(lambda editor: [editor.add(Namespace(*each)) for each in about.items()])

    async with opened(tmp_path, fake.plugin, tools, config={"codemode": True}) as (host, here):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        await host.register(plugin)
        await here.session.prompt(session.id, "go")
        before, after = (request.tools[-1].description for request in fake.requests)
        assert "Customer" not in before and "# desk: Customer tickets" in after and "Has no tools" not in after
        assert "desk_open" in (await here.tool.call("execute", {"code": 'await search("customer")'})).content


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_new_rules_give_a_script_no_tool_that_a_hook_took_out(tmp_path, anyio_backend):
    async def reply(request):
        await here.session.set_rules(session.id, [Rule("edit", "*", "deny")])
        return [use("execute", {"code": "await tools.hidden()"})]

    def hide(event):
        event.tools = [tool for tool in event.tools if tool.id != "hidden"]

    tools = giving(saying("said"), saying("secret", "hidden"))
    async with opened(tmp_path, Fake(reply).plugin, tools, hooking("context", hide), config={"codemode": True}) as (
        _,
        here,
    ):
        session = await here.session.create()
        await here.session.prompt(session.id, "go")
        assert [each.status for each in results(await here.session.messages(session.id))] == ["failed"]
