import os
import pty
import subprocess
import sys

import anyio
import pytest

from plugscope_api import Denied, PermissionAnswered, Reject, UnknownQuestion
from tests.agent.permission.common import probe, use, verdict
from tests.postgres import run_sql
from tests.support import opened, until, write


async def test_with_nobody_to_answer_an_ask_is_denied_at_once_naming_the_rule(tmp_path):
    file = write(tmp_path / "opencode.json", '{"permission": {"bash": {\n"rm *": "ask"}}}')
    async with opened(tmp_path, probe) as (_, here):
        with pytest.raises(Denied) as denied:
            await use(here, "shell", "rm x")
    assert f"ask shell 'rm *' ({file}:2)" in str(denied.value)


async def test_a_callback_answers_one_question_for_all_that_a_call_needs(tmp_path, store, home):
    questions, answers = [], iter(["once", Reject("use git clean"), True])

    async def ask(question):
        questions.append(question)
        return next(answers)

    async with opened(tmp_path, probe, ask=ask, store=store) as (_, here):
        assert (await use(here, "edit", home / "x", agent="build")).content == "done"
        with pytest.raises(Denied, match="use git clean"):
            await use(here, "shell", "rm")
        with pytest.raises(ValueError, match="not True"):
            await use(here, "shell", "rm")
        assert await here.permission.list() == []
    assert (questions[0].agent, [need.action for need in questions[0].needs]) == (
        "build",
        ["external_directory", "edit"],
    )


async def test_always_is_kept_for_that_text_in_that_location_and_never_beats_a_deny(tmp_path, shared_store):
    async with opened(tmp_path, probe, store=shared_store, ask=lambda question: "always") as (_, here):
        await use(here, "shell", "rm *")
    async with opened(tmp_path, probe, store=shared_store) as (host, here):
        assert await here.permission.saved() == [("shell", "rm *")]
        assert [await verdict(here, "shell", command) for command in ("rm *", "rm x")] == ["allow", "ask"]
        assert await verdict(await host.location(tmp_path, workspace="other"), "shell", "rm *") == "ask"
        await host.location(tmp_path, config={"permission": "deny"})
        assert await verdict(here, "shell", "rm *") == "deny"
        await host.location(tmp_path, config={})
        await here.permission.forget("shell")
        assert await verdict(here, "shell", "rm *") == "ask"


async def waiting(here, count):
    async def questions():
        return found if len(found := await here.permission.list()) == count else None

    return await until(questions)


async def test_a_queue_holds_questions_until_they_are_answered(tmp_path, store):
    verdicts = []

    async def call(command):
        verdicts.append((command, await verdict(here, "shell", command)))

    async with opened(tmp_path, probe, ask="queue", store=store) as (_, here), anyio.create_task_group() as calls:
        for command in ("a", "a", "b"):
            calls.start_soon(call, command)
        ids = {question.needs[0].resource: question.id for question in await waiting(here, 3)}
        await here.permission.reply(ids["a"], "always")
        await here.permission.reply(ids["b"], "reject", message="no")
        with pytest.raises(UnknownQuestion):
            await here.permission.reply(ids["b"], "once")
    assert sorted(verdicts) == [("a", "allow"), ("a", "allow"), ("b", "deny")]


async def test_another_worker_can_answer_a_question_once_unless_its_own_worker_is_dead(tmp_path, shared_store):
    async def call():
        assert await verdict(one, "shell", "ls") == "allow"

    async with (
        opened(tmp_path, probe, ask="queue", store=shared_store) as (_, one),
        opened(tmp_path, store=shared_store) as (_, two),
        anyio.create_task_group() as calls,
    ):
        calls.start_soon(call)
        [question] = await waiting(two, 1)
        run_sql(
            shared_store,
            "INSERT INTO plugscope_questions (id, location, record, asked, holder, expires) "
            "SELECT 'ask_dead', location, record, asked, holder, 0 FROM plugscope_questions",
        )
        assert await one.permission.list() == [question]
        await two.permission.reply(question.id, "once")
        with pytest.raises(UnknownQuestion):
            await one.permission.reply(question.id, "reject")


async def test_a_worker_that_was_too_busy_to_renew_a_question_still_takes_its_answer(tmp_path, shared_store):
    async def call():
        assert await verdict(here, "shell", "ls") == "allow"

    async with (
        opened(tmp_path, probe, ask="queue", store=shared_store) as (_, here),
        anyio.create_task_group() as calls,
    ):
        calls.start_soon(call)
        [question] = await waiting(here, 1)
        run_sql(shared_store, "UPDATE plugscope_questions SET expires = 0")
        await here.permission.reply(question.id, "once")


async def test_an_answer_does_not_cover_what_changed_while_the_question_was_open(tmp_path, home):
    async def ask(question):
        if question.needs[0].action == "edit":
            (tmp_path / "x").symlink_to(home / "x")
        else:
            await host.location(tmp_path, config={"permission": {"bash": "deny"}})
        return "once"

    async with opened(tmp_path, probe, ask=ask) as (host, here):
        assert await verdict(here, "edit", "x") == await verdict(here, "shell", "ls") == "deny"


async def test_interrupting_a_session_withdraws_its_questions(tmp_path, store):
    write(tmp_path / "s.json", [{"tool_calls": [{"tool": "probe", "input": {"action": "shell", "resources": ["ls"]}}]}])
    async with opened(tmp_path, probe, ask="queue", store=store) as (_, here):
        answers = await here.event.subscribe(PermissionAnswered)
        session = await here.session.create(model="script/s.json")
        await here.session.send(session.id, "Go")
        assert await waiting(here, 1) == await here.permission.list(session_id=session.id)
        assert await here.permission.list(session_id="another") == []
        await here.session.interrupt(session.id)
        assert (await here.permission.list(), (await anext(answers)).answer) == ([], "withdrawn")


@pytest.mark.parametrize(("typed", "code", "says"), [("y", 0, "ran 42"), ("", 1, "refused"), ("later", 1, ": later")])
def test_a_terminal_asks_the_person_at_it(tmp_path, typed, code, says):
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")  # typed before the question, so it is no answer
    call = ["call", "-C", tmp_path, "shell", r'{"command": "printf \"\u001b[2Jran %s\" 42"}']
    with subprocess.Popen(
        [sys.executable, "-m", "plugscope", *call], stdin=theirs, stdout=theirs, stderr=theirs
    ) as run:
        screen = b""
        while b"instead: " not in screen:
            screen += os.read(ours, 4096)
        os.write(ours, f"{typed}\n".encode())
        while says.encode() not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert (run.returncode, b"\x1b[2J" in screen, b"ask shell '*' (the defaults)" in screen) == (code, False, True)
