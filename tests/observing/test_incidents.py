"""The five incidents of docs/incidents.md, each staged and followed to its cause by the steps on that page."""

import threading
from functools import partial

import anyio
import pytest
from structlog.testing import capture_logs

from plugscope import Timeouts
from plugscope.testing import advance
from plugscope_api import Budget, BudgetExceeded, Cost, ModelReply, RateLimited, Text, Tool, Usage
from tests.agent.sessions.desk import reaches, tool_hook
from tests.agent.sessions.fakes import Fake, hooking, results, use
from tests.support import giving, opened, saying, until

pytestmark = pytest.mark.anyio


def line_in(function):
    """Of a function whose body is one line."""
    return f"{__file__}:{function.__code__.co_firstlineno + 1} in {function.__qualname__}"


def find(host, kind):
    return next((work for here in host.inspect().locations for work in here.running if work.kind == kind), None)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_slow_turn(otel, tmp_path):
    async def recall(event):
        await anyio.sleep(0.01)

    model = Fake(RateLimited("Slow down", retryable=True, retry_after=0.05), [use("say")], "Done")
    async with opened(tmp_path, model.plugin, giving(saying("x")), hooking("context", recall, "acme.recall")) as (_, h):
        session = await h.session.create(title="-")
        await h.session.prompt(session.id, "Go")

    [turn] = [span for span in otel.spans("invoke") if span.attributes["gen_ai.conversation.id"] == session.id]
    inside = [span for span in otel.spans() if span.parent and span.parent.span_id == turn.context.span_id]
    hooks = [span for span in inside if span.attributes.get("plugscope.plugin.id") == "acme.recall"]
    assert [span.name for span in hooks] == 2 * ["hook session.context"]
    assert all(span.end_time - span.start_time > 9e6 for span in hooks)
    refused, again, _ = (span for span in inside if span.name == "chat one")
    assert refused.attributes["error.type"] == "RateLimited" and again.start_time - refused.end_time > 45e6
    points = [each for each in otel.metrics()["plugscope.duration"] if "acme.recall" in each.attributes.values()]
    assert [each.count for each in points if each.attributes["plugscope.kind"] == "hook"] == [2]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stuck_hook(tmp_path):
    async def check(event):
        await anyio.Event().wait()

    plugins = Fake([use("say")]).plugin, giving(saying("ran")), tool_hook("execute.before", check)
    with capture_logs() as logs:
        async with opened(tmp_path, *plugins, timeouts=Timeouts(hook=20, claim=1000)) as (host, here):
            turn = await here.session.send((await here.session.create(title="-")).id, "Go")
            await until(lambda: (hook := find(host, "hook")) and hook.plugin == "test.execute.before")
            stuck = find(host, "hook")
            assert (stuck.name, stuck.line) == ("tool.execute.before", line_in(check))
            assert stuck.ids == {"session": turn.session_id, "turn": turn.id, "call": "same"}

            await advance(23)
            await reaches(here, turn, "completed")
            [result] = results(await here.session.messages(turn.session_id))
    assert result.status == "crashed" and "ran" not in result.content
    [log] = [log for log in logs if log["event"] == "call crashed"]
    assert log["turn"] == turn.id and f"took over 20 s, waiting at {line_in(check)}" in log["exception"]


async def test_a_blocked_loop(tmp_path):
    def stalls():
        return [log for log in logs if log["event"] == "event loop blocked" and log.get("plugin") == "test.tools"]

    async def lookup(input, call):
        any(stalls() or threading.Event().wait(0.01) for _ in range(2000))

    plugins = Fake([use("lookup")]).plugin, giving(Tool(name="lookup", execute=lookup))
    with capture_logs() as logs:
        async with opened(tmp_path, *plugins, timeouts=Timeouts(stall=0.1)) as (_, here):
            session = await here.session.create(title="-")
            await here.session.prompt(session.id, "Go")
    [log] = stalls()
    assert (log["callback"], log["session"], log["call"]) == (lookup.__qualname__, session.id, "same")
    assert log["line"].startswith(f"{__file__}:{lookup.__code__.co_firstlineno + 1} ")


async def test_a_version_that_will_not_close(tmp_path):
    def export(input, call):
        entered.set() or answer.wait(30)

    entered, answer = threading.Event(), threading.Event()
    version = partial(giving, Tool(name="export", execute=export), id="acme.export")
    async with opened(tmp_path, Fake([use("export")]).plugin, version()) as (host, here):
        turn = await here.session.send((await here.session.create(title="-")).id, "Go")
        await until(entered.is_set)
        await host.register(version())
        await here.session.interrupt(turn.session_id)  # which does not help: a thread cannot be cancelled

        [old] = host.inspect().locations[0].old_versions
        [holder] = old.held_by
        assert (old.id, old.revision, old.closing) == ("acme.export", 1, False)
        assert (holder.name, holder.cancelled, holder.line) == ("export", True, line_in(export))
        assert (holder.plugin, holder.ids["session"]) == ("acme.export", turn.session_id)

        answer.set()
        await until(lambda: not host.inspect().locations[0].old_versions)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_tenants_runaway_cost(otel, tmp_path):
    async def decide(request):
        loops = request.messages[0].text == "Find it" and len(request.messages) < 30
        return ModelReply((use("say"),) if loops else (Text("Done"),), Usage(input=1000 * len(request.messages)))

    model = Fake(*[decide] * 100, cost=Cost(1, 1))
    async with opened(tmp_path, model.plugin, giving(saying("Not found. Try again."))) as (host, _):
        tenants = {name: await host.location(tmp_path, workspace=name) for name in ("acme", "globex")}
        for name, text in ("acme", "Hello"), ("globex", "Hello"), ("globex", "Find it"):
            await tenants[name].session.prompt((await tenants[name].session.create(title=text)).id, text)

        dearest = max(otel.metrics()["plugscope.cost"], key=lambda point: point.value)
        here = tenants[dearest.attributes["plugscope.workspace"]]
        session = max(await here.session.list(), key=lambda session: session.usage.cost)
        assert (here.ref.workspace, session.title) == ("globex", "Find it")
        calls = [span for span in otel.spans("execute") if span.attributes["gen_ai.conversation.id"] == session.id]
        assert [span.name for span in calls] == 15 * ["execute_tool say"]

        with pytest.raises(BudgetExceeded):
            await here.session.prompt((await here.session.create(title="-")).id, "Find it", budget=Budget(cost=0.01))
