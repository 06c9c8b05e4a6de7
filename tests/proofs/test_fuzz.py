"""Seeded fuzzers for the parsing that is ours. `--hypothesis-profile=long` runs forty times as many cases."""

import json
import subprocess
from contextlib import suppress
from random import Random

import pytest
from hypothesis import settings

from plugscope.agent.builtins.configured.template import Template
from plugscope.agent.config import load_config
from plugscope.agent.config.showing import leaves_of
from plugscope.agent.settings import HostSettings
from plugscope.kernel import Seen
from plugscope_api import CommandError, ConfigError, LocationRef, ModelError, ToolReply, ToolUse
from tests.agent.config.test_files import V1, V2, places
from tests.agent.models.asking import echo, hooking, served
from tests.agent.models.loopback import EVENTS, PROTOCOLS, Raw, chunk, says
from tests.support import giving, write

SECRET = 'hunter2"\\ {env:HOME} }\n'
ODD = ["\0", "\r", "\n", "\t", " ", "\ufeff", "\x85", "\u2028", "é", "😀", "\\", '"', "'", "9" * 5000, "x" * 300]
JSON = [
    *ODD, *"{}[],:-.", "//", "/*", "*/", "null", "1e99", "\\u0000", "\\ud800", "{env:", "{env:SECRET}", "{env:UNSET}",
    "{env:\\u0000}", "{env:\\ud800}", "{env:=}", "{file:", "{file:secret}", "{file:.}", "{file:~x}", "{file:\\u0000}",
    "{file:\\ud800}", "{file:{env:SECRET}}", "{file:" + "x" * 300 + "}", "~", "../",
]  # fmt: skip
YAML = [
    *ODD, *"{}[],:-?|>#%@`", ": ", "- ", "\n  ", "---\n", "...\n", "&a ", "*a", "<<: ", "!!x ", "~", "no", "1e99",
    '"\\0"', '"\\ud800"', '"\\U00110000"', "\n%YAML 9.9\n", "\nname: ", "\ntools: ", "\nmodel: ", "\npermission: ",
]  # fmt: skip
AGENT = """---
description: &a Use when it fails
model: local/m
temperature: 0.5
tools: {write: false}
permission:
  bash:
    "git *": allow
  edit: deny
options: {list: [1, *a]}
---
The body.
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


def chances(times):
    return map(Random, range(times * settings().max_examples))


def mutated(chance, text, pieces):
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(text))
        text = text[:at] + chance.choice([*pieces, ""]) + text[at + chance.choice([0, 0, 1, 5]) :]
    return text


def soup(chance, pieces, most):
    return "".join(chance.choices(pieces, k=chance.randint(1, most)))


def load(folder, trust):
    return load_config(LocationRef(folder, project=folder), HostSettings(), (), trust, Seen())


def test_mangled_config_loads_or_is_refused_and_no_message_holds_what_was_substituted(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    write(tmp_path / "secret", SECRET)
    loaded = 0
    for chance in chances(6):
        text, trust = mutated(chance, json.dumps(chance.choice([V1, V2])), JSON), chance.random() < 0.7
        (tmp_path / "plugscope.json").write_text(text)
        try:
            config = load(tmp_path, trust)
            said = config.problems if trust else (config, leaves_of(config.documents))
            loaded += 1
        except ConfigError as error:
            said = error.problem
            assert said.file.endswith("plugscope.json"), text
        assert "hunter2" not in repr(said), text
    assert loaded > 10


def test_whatever_a_variable_holds_it_is_one_value(tmp_path, monkeypatch):
    write(tmp_path / "plugscope.json", '{"plugins": [["p", {"quoted": "<{env:X}>", "bare": {env:X}}]]}')
    for chance in chances(2):
        monkeypatch.setenv("X", value := soup(chance, JSON[1:], 4))
        options = load(tmp_path, True).plugins[0].options
        assert options.keys() == {"quoted", "bare"} and options["quoted"] == f"<{value}>"
        assert options["bare"] == value or options["bare"] == json.loads(value)


def test_mangled_front_matter_gives_its_agent_or_an_error_and_never_stops_the_rest(tmp_path):
    agent, skill = write(tmp_path / ".plugscope/agents/a.md", ""), write(tmp_path / ".plugscope/skills/s.md", "")
    for chance in chances(6):
        text = mutated(chance, AGENT, YAML)
        agent.write_text(text)
        skill.write_text(text)
        try:
            config = load(tmp_path, chance.random() < 0.7)
        except ConfigError as error:  # it may be half written
            assert "never closed" in str(error), text
            continue
        failed = {problem.file for problem in config.problems if problem.error}
        [defined] = config.agents.values()
        assert defined.disabled == (str(agent) in failed), text
        assert bool(config.skills) != (str(skill) in failed), text
        assert all((problem.line or 1) <= len(text.splitlines()) + 1 for problem in config.problems), text


async def test_no_untrusted_template_runs_a_command_or_attaches_what_is_outside(tmp_path):
    async def run(command):
        pytest.fail(f"{text!r} runs {command!r}")

    pieces = [*"@@@!!``/.~ x\n(,", "!`", "../", "$1", "$ARGUMENTS", ".env"]
    for chance in chances(1):
        texts = {str(n): soup(chance, pieces, 10) for n in range(40)}
        write(tmp_path / "plugscope.json", {"commands": {name: {"template": text} for name, text in texts.items()}})
        for name, command in load(tmp_path, False).commands.items():
            text, template = texts[name], Template(command.template, chance.choice(["", "word"]))
            await template.fill(run)
            assert all((tmp_path / path).resolve().is_relative_to(tmp_path) for path in template.mentions()), text


async def test_bash_runs_no_part_of_a_commands_arguments_wherever_the_template_puts_them(tmp_path):
    async def keep(command):
        commands.append(command)
        return ""

    around = [*"\"\"''\\ \n;#(){}$<|=x", "$(", "${x:-", "${x}", "$(:)", "<<E\n", "\nE\n", "$((", "))", "echo ", "\\\n"]
    hostile = [*"\"'\\ \n;)}#$(", "$(>made)", "`>made`", ";>made;", "\n>made\n", "\nE\n", "a[$(>made)]", "(>made)"]
    commands = []
    for chance in chances(8):
        template = "echo " + "".join(soup(chance, around, 4) + end for end in ("$1", chance.choice(["", "$ARGUMENTS"])))
        with suppress(CommandError):
            await Template(f"!`{template}`", soup(chance, hostile, 4)).fill(keep)
    assert len(commands) > 100
    script = 'while IFS= read -rd "" c; do (eval "$c") </dev/null &>/dev/null; [ -e made ] && echo "$c" && exit; done'
    text = "".join(f"{command}\0" for command in commands)
    last = subprocess.run(["bash", "-c", script], input=text, cwd=tmp_path, capture_output=True, text=True).stdout
    assert not (tmp_path / "made").exists(), last


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_mangled_stream_gives_a_reply_or_a_model_error_and_the_session_goes_on(tmp_path, protocol):
    wrong = [None, True, -1, 1, 2**63, 10**400, 1e308, "", "x", "\0", "\ud800", "{", [], [None], [{}], {}, {"type": []}]
    never = hooking("retry", lambda event: setattr(event, "retry", False))
    async with served(
        tmp_path, protocol, plugins=[giving(echo()), never], models={"m": {"cost": {"input": 1, "output": 1}}}
    ) as (server, here):
        for chance in chances(1):
            calls = [("a", "echo", '{"text": "a"}'), ("b", "echo", "{}")]
            events = [*EVENTS[protocol]("Hi", calls, "Hm", (1, 1), 1)]
            if protocol == "openai-compatible":
                events.insert(1, chunk(reasoning_details=[{"type": "reasoning.text", "index": 0, "text": "Hm"}]))
            for _ in range(chance.randint(1, 3)):
                holder, key = chance.choice([*places(events)])
                holder[key] = json.loads(json.dumps(chance.choice(wrong)))
            if chance.random() < 0.5:
                events.insert(chance.randrange(len(events)), events.pop(chance.randrange(len(events))))
            server.replies[:] = Raw([json.dumps(event) for event in events if event != "[DONE]"]), says("Done")
            session = await here.session.create()
            with suppress(ModelError):
                await here.session.prompt(session.id, "Hi")
            assert (await here.session.prompt(session.id, "Again")).text == "Done", events
            parts = [part for message in await here.session.messages(session.id) for part in message.parts]
            uses, replies = ([part.id for part in parts if isinstance(part, kind)] for kind in (ToolUse, ToolReply))
            assert uses == replies and len({*uses}) == len(uses), events
            assert all(turn.status in ("completed", "failed") for turn in await here.session.turns(session.id))
