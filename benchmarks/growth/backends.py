"""What grows in a backend: stored sessions, suspended and queued turns, and the journal."""

import json

import anyio

from plugscope_api import Plugin, Text, Tool, ToolUse, TurnSuspended
from tests.postgres import run_sql

from ..harness import clock
from .parts import INSTANT, calling, gate, model, tools
from .ways import http, postgres, python, through

_FEW = 20
_AT_REST = 2.5
"""Seconds: longer than any poll."""


async def pages(trial, way):
    steps = trial.size // 2
    async with way(trial, tools(1), calling(steps), config={"agents": {"build": {"steps": steps + 1}}}) as at:
        for number in range(trial.size):
            last = await at.here.session.create(model=INSTANT, owner=f"user{number % 2}", metadata={"odd": number % 2})
        await at.here.session.prompt(last.id, "Go")
        cursor, sessions = (await at.here.session.list())[trial.size // 2].cursor, at.api.session
        number = (await at.here.session.messages(last.id))[trial.size // 2].number
        for work, operation, arguments in (
            ("sessions", sessions.list, {"after": cursor}),
            ("sessions, by owner", sessions.list, {"after": cursor, "owner": "user1"}),
            ("sessions, by metadata", sessions.list, {"after": cursor, "metadata": {"odd": 1}}),
            ("messages", sessions.messages, {"id": last.id, "after": number}),
            ("messages, newest first", sessions.messages, {"id": last.id, "newest_first": True}),
        ):
            with at.timing(f"pages: 20 of n {work}", _FEW):
                for _ in range(_FEW):
                    assert len(await operation(limit=20, **arguments)) == 20
        with at.timing("pages: fork n messages", trial.size):
            fork = await sessions.fork(id=last.id)
        assert len(await at.here.session.messages(fork.id)) == trial.size + 2


async def suspended(trial, way):
    def answer(request):
        asks = request.messages[-1].text == "Ask"
        return [ToolUse("call", "echo0", json.dumps({"text": "hi"})) if asks else Text("done")]

    async with way(trial, tools(1), model(answer), config={"permission": {"echo0": "ask"}}, ask="queue") as at:
        here, api, turns = at.here, at.api, []
        made = [await here.session.create(model=INSTANT, owner=f"user{n}") for n in range(trial.size)]
        other, tasks = await here.session.create(model=INSTANT), len(anyio.get_running_tasks())
        async with await here.event.subscribe(TurnSuspended) as events:
            with at.timing("suspended: suspend n turns", trial.size):
                for session in made:
                    turns.append(await api.session.send(id=session.id, text="Ask"))
                    assert (await anext(events)).session_id == session.id
        with at.timing("suspended: a prompt, beside n", _FEW):
            for _ in range(_FEW):
                assert (await api.session.prompt(id=other.id, text="Go")).text == "done"
        assert len(anyio.get_running_tasks()) < tasks + _FEW, "a suspended turn has no task"
        with at.timing("suspended: list n questions", trial.size):
            questions = await api.permission.list()
        assert len(questions) == trial.size
        for work, arguments in {
            "the last page of n questions": {"after": questions[-2].id, "limit": 20},
            "a session's question, of n": {"session_id": made[-1].id},
            "an owner's question, of n": {"owner": made[-1].owner},
        }.items():
            with at.timing(f"suspended: {work}", _FEW):
                for _ in range(_FEW):
                    assert [each.id for each in await api.permission.list(**arguments)] == [questions[-1].id]
        with at.timing("suspended: answer and resume one of n", _FEW):
            for question, turn in zip(questions[:_FEW], turns, strict=False):
                await api.permission.reply(id=question.id, answer="once")
                assert (await api.session.wait(id=turn.session_id, turn_id=turn.id)).text == "done"


async def queue(trial, way):
    opened = anyio.Event()
    async with way(trial, gate(opened), model()) as at:
        id = (await at.here.session.create(model=INSTANT)).id
        with at.timing("queue: send n prompts to a busy session", trial.size):
            turns = [await at.api.session.send(id=id, text="Go") for _ in range(trial.size)]
        if clock.cpu:  # waiting has a cost only in CPU time
            with at.timing("queue: n prompts wait for 2.5 s", trial.size):
                await anyio.sleep(_AT_REST)
        with at.timing("queue: run the first 20 of n", _FEW):
            opened.set()
            assert (await at.api.session.wait(id=id, turn_id=turns[_FEW].id)).text == "done"
        with at.timing("queue: interrupt n", trial.size):
            await at.api.session.interrupt(id=id)
        assert (await at.here.session.turns(id))[-1].status == "cancelled"


async def journal(trial, way):
    async def report(input, call):
        for number in range(trial.size):
            call.progress(str(number))
            if number % 100 == 0:
                await at.here.session.update(made[0].id, title=str(number))  # which waits for the journal
        return "done"

    @Plugin.define("bench.report")
    async def plugin(ctx):
        await ctx.tool.transform(lambda editor: editor.add(Tool(name="report", execute=report)))

    async def converse(here):
        session = await here.session.create(model=INSTANT)
        async with await here.session.stream(session.id, "Go", key="first") as events:  # a key begins the journal
            assert (await events.reply()).text == "done"
        return session

    def stored():
        return run_sql(at.store, "SELECT count(*) FROM plugscope_events")[0][0]

    async with way(trial, plugin, model()) as at:
        made = [await converse(at.here) for _ in range(_FEW)]
        others = [await at.host.location(workspace=f"tenant{number}") for number in range(5)]
        for other in others:
            await converse(other)
        await at.here.tool.call("report")
        assert stored() > trial.size
        with at.timing("journal: remove a session, beside n events", _FEW):
            for session in made:
                await at.api.session.remove(id=session.id)
        assert await at.here.session.list() == []
        if way is not http:
            with at.timing("journal: purge a tenant, beside n events", len(others)):
                for other in others:
                    await at.host.purge(other)
            with at.timing("journal: purge n events", trial.size):
                await at.host.purge(at.here)
            assert stored() == 0


_ALL = (python, http, postgres)
USUAL_SIZES = (
    through(_ALL, pages, 100) | through(_ALL, suspended, 100) | through(_ALL, queue, 100) | through(_ALL, journal, 2000)
)
