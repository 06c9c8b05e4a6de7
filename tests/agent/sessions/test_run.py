import json
import os
import pty
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import anyio
import pytest

from tests.agent.models.loopback import Loopback, says
from tests.agent.sessions.fakes import Fake, results, statuses, texts
from tests.support import ROOT, cli, opened, write

PLUGIN = """
    import anyio
    from plugscope_api import Plugin, Tool

    @Plugin.define("tools")
    async def plugin(ctx):
        async def quick(input, call):
            print("a plugin's print")
            call.progress("half way")
            with open(ctx.location.directory / "runs", "a") as runs:
                runs.write("x")
            return "quickly"

        async def hang(input, call):
            await anyio.sleep_forever()

        await ctx.tool.transform(lambda t: [t.add(Tool(name=f.__name__, execute=f)) for f in (quick, hang)])
        return (ctx.location.directory / "cleaned").touch
"""


@contextmanager
def started(*arguments, **options):
    """The command's process, which is killed rather than waited for if the test fails."""
    command = [sys.executable, "-m", "plugscope", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def project(tmp_path):
    write(tmp_path / ".plugscope/plugins/tools.py", PLUGIN)
    write(tmp_path / "short.json", [{"tool_calls": [{"tool": "quick"}]}, {"text": "It went {results}.\x1b[2J"}])
    write(tmp_path / "long.json", [{"tool_calls": [{"tool": "quick"}, {"tool": "hang"}]}])
    return tmp_path


def test_run_keeps_stdout_for_the_reply_and_says_that_a_replay_is_one(project):
    done = cli("run", "-C", project, "--trust", "--model", "script/short.json", input="from stdin")
    assert (done.returncode, done.stdout) == (0, "It went quickly.\\x1b[2J\n")
    for said in ("[replay]", "> quick", "half way", "a plugin's print", "--session ses_"):
        assert said in done.stderr
    [session] = json.loads(cli("list", "sessions", "-C", project, "--json").stdout)
    assert (session["title"], session["model"]) == ("from stdin", "script/short.json")


def test_run_streams_text_before_the_reply_is_whole(tmp_path):
    with Loopback(says("first last", keep=2, then="stall")) as server:
        write(tmp_path / "plugscope.json", server.config("openai"))
        with started("run", "-C", tmp_path, "--trust", "go") as process:
            assert process.stdout.read(5) == b"first"
            process.send_signal(signal.SIGINT)
            rest, said = process.communicate()
    assert (process.returncode, rest, said.splitlines()[0]) == (130, b"\n", b"Interrupted.")


def test_run_does_nothing_while_a_required_plugin_has_failed(project):
    write(project / "guard.py", "raise OSError('no policy')")
    write(project / "plugscope.json", {"plugins": [{"package": "./guard.py", "required": True}]})
    done = cli("run", "-C", project, "--trust", "go")
    assert (done.returncode, done.stdout) == (1, "")
    assert "no policy" in done.stderr


def test_run_makes_its_prompt_with_a_command(project):
    write(project / ".plugscope/commands/review.md", "Review $ARGUMENTS now")
    done = cli("run", "-C", project, "--trust", "--json", "--command", "review", "calc.py")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["turn"]["text"], events[-1]["type"]) == ("Review calc.py now", "session.idle")


GOAL = """
    import anyio
    from plugscope_api import Command, Plugin, SessionError, SessionIdle

    @Plugin.define("goal")
    async def plugin(ctx):
        next_words, idle_words = {}, ["from the hook"]

        async def goal(call):
            next_words[call.session_id] = call.arguments.split()
            await ctx.session.send(call.session_id, "first")

        async def go_on(event):
            if words := next_words.get(event.session_id):
                await anyio.sleep(0.05)  # as a judge would take
                if (word := words.pop(0)) == "child":
                    child = await ctx.session.create(parent_id=event.session_id)
                    await ctx.session.send(child.id, "below")
                else:
                    await ctx.session.wake(event.session_id, word)

        def keep_going(event):
            event.message = idle_words.pop() if idle_words else None

        def refuse(event):
            if event.messages[-1].text == "refuse":
                raise SessionError("not this one")

        await ctx.command.transform(lambda commands: commands.add(Command("goal", execute=goal)))
        await ctx.event.subscribe(SessionIdle, go_on)
        await ctx.session.hook("idle", keep_going)
        await ctx.session.hook("context", refuse)
"""


@pytest.mark.parametrize(("words", "code", "replies"), [("refuse again child", 0, 4), ("refuse", 1, 2)])
def test_run_follows_what_plugins_start_and_exits_as_the_last_of_it_ended(tmp_path, words, code, replies):
    write(tmp_path / ".plugscope/plugins/goal.py", GOAL)
    write(tmp_path / "ok.json", [{"text": "ok"}] * 2)
    done = cli("run", "-C", tmp_path, "--trust", "--model", "script/ok.json", "--command", "goal", words)
    assert (done.returncode, done.stdout, done.stderr.count("not this one")) == (code, "ok\n" * replies, 1)
    assert "[continued] from the hook\n[continued] refuse" in done.stderr


def test_run_puts_a_models_questions_to_the_person_at_the_terminal(tmp_path):
    options = [{"label": label, "description": "\x1b[2J"} for label in ("red", "green", "blue")]
    fields = [
        {"question": "Which?", "header": "Colour", "options": options, "multiple": many} for many in (True, False)
    ]
    call = {"tool": "question", "input": {"questions": fields}}
    write(tmp_path / "ask.json", [{"tool_calls": [call]}, {"text": "{results}"}])
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "plugscope", "run", "-C", tmp_path, "--model", "script/ask.json", "go"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, stderr=theirs, text=True) as process:
        os.close(theirs)
        screen = b""
        for asked, typed in enumerate([b"1, 3\n", b"pink\n"], 1):
            while screen.count(b"skips): ") < asked:
                screen += os.read(ours, 4096)
            os.write(ours, typed)
        told, _ = process.communicate()
    os.close(ours)
    assert [colour in told for colour in ("red", "green", "blue", "pink")] == [True, False, True, True]
    assert b"\x1b[2J" not in screen


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--session", "ses_x", "go"], "no session"),
        (["--model", "script/none.json", "go"], "none.json"),
        (["--command", "nope"], "nope"),
        ([], "prompt"),
    ],
)
def test_run_fails_with_a_message_and_no_traceback(project, arguments, said):
    done = cli("run", "-C", project, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "cancelled"), (signal.SIGKILL, "crashed")]
)
def test_a_run_that_is_stopped_with_one_of_two_calls_finished_resumes(project, number, status):
    arguments = ["run", "-C", project, "--trust", "--json", "--model", "script/long.json", "go"]
    # With SIGINT ignored, as a script's `plugscope run &` starts.
    with started(*arguments, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)) as process:
        ended = next(event for event in map(json.loads, process.stdout) if event["type"] == "call.ended")
        process.send_signal(number)
        _, said = process.communicate()
    assert "Traceback" not in said
    assert (process.returncode, (project / "cleaned").exists()) == ((-9, False) if status == "crashed" else (130, True))

    write(project / "next.json", [{"text": "resumed"}])
    id = ended["session_id"]
    done = cli("run", "-C", project, "--trust", "--session", id, "--model", "script/next.json", "--json", "on")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, events[-2]["turn"]["reply"]["text"]) == (0, "resumed")

    async def history():
        async with opened(project, store=None, trust=False) as (_, here):
            return await here.session.messages(id), await here.session.turns(id)

    messages, turns = anyio.run(history)
    assert [result.status for result in results(messages)] == ["completed", status]
    assert [turn.status for turn in turns] == [status, "completed"]
    assert (project / "runs").read_text() == "x"


WORKER = """
    import os, signal, sys, anyio
    from tests.agent.sessions.fakes import Fake, Gate, use
    from tests.support import giving, opened

    async def main():
        gate = Gate()
        async with opened(sys.argv[1], Fake([use("hold")]).plugin, giving(gate.tool), store=None) as (_, here):
            session = await here.session.create()
            await here.session.send(session.id, "running")
            await here.session.send(session.id, "queued", caller="u1")
            await gate.reached.wait()
            os.kill(os.getpid(), signal.SIGKILL)

    anyio.run(main)
"""


async def test_a_prompt_that_a_killed_process_had_acknowledged_is_run_by_the_next(tmp_path):
    await anyio.run_process([sys.executable, "-c", textwrap.dedent(WORKER), tmp_path], cwd=ROOT, check=False)
    model = Fake("1", "2")
    async with opened(tmp_path, model.plugin, store=None, recover=False) as (_, here):
        [session] = await here.session.list()
        assert await statuses(here, session) == (["crashed"], ["crashed", "queued"])
        await here.session.prompt(session.id, "new")
        assert texts(await here.session.messages(session.id)) == ["running", "", "", "queued", "1", "new", "2"]
    assert model.requests[0].origin.caller == "u1"


def test_run_spells_out_what_an_ascii_locale_cannot_print(tmp_path):
    write(tmp_path / "script.json", [{"text": "Caf\u00e9 \u2713"}])
    ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = cli("run", "Hello", "--model", "script/script.json", cwd=tmp_path, env={**os.environ, **ascii})
    assert (ran.returncode, ran.stdout) == (0, "Caf\\xe9 \\u2713\n")
