import json
import signal
import subprocess
import sys

from tests.support import cli, write

PLUGIN = """
import anyio
from plugscope_api import Plugin

def limit():
    return {limit}

@Plugin.define("acme.review")
async def plugin(ctx):
    async def poll():
        await anyio.sleep_forever()

    ctx.log.info("ready\\x1b[2J", limit=limit())
    await ctx.agent.transform(lambda agents: agents.update("build", steps=limit()))
    await ctx.background(poll)
"""


def test_explain_prints_the_changes_and_then_the_fields(tmp_path):
    write(tmp_path / ".plugscope/plugins/review.py", PLUGIN.format(limit=5))
    write(tmp_path / "plugscope.json", {"agent": {"build": {"steps": 9}}})
    done = cli("explain", "agent", "build", "--trust", cwd=tmp_path)
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "3 changed acme.review .plugscope/plugins/review.py:13" in lines
    assert lines[lines.index("steps 9 4 plugscope.json") + 1] == "was 5 3 acme.review"


def test_what_is_held_back_is_said_briefly_and_apart_from_the_result(tmp_path):
    providers = {name: {"options": {"baseURL": "http://localhost"}} for name in "abcde"}
    write(tmp_path / "opencode.json", {"provider": providers, "theme": "dark"})
    done = cli("explain", "permission", "shell", "ls", "--json", cwd=tmp_path)
    assert json.loads(done.stdout)["effect"] == "ask"
    first, _, _, more, how = done.stderr.splitlines()
    assert first.endswith("held back until the project is trusted: providers.a.settings")
    assert more.startswith("and 2 more")
    assert "--trust" in how


def test_an_unknown_id_fails_with_a_hint(tmp_path):
    done = cli("explain", "agent", "bild", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (1, "", "There is no agent 'bild'. Did you mean 'build'?\n")


def test_dev_follows_a_project_from_a_broken_start_to_ctrl_c(tmp_path):
    def save(path, text):
        write(tmp_path / ".draft", text).rename(path)

    plugin = write(tmp_path / ".plugscope/plugins/review.py", PLUGIN.format(limit=5))
    config = write(tmp_path / "plugscope.json", "{")
    command = [sys.executable, "-m", "plugscope", "dev", "--trust"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **pipes) as dev:

        def up_to(text):
            said = ""
            while text not in said:
                line = dev.stdout.readline()
                assert line, said + dev.stderr.read()
                said += line
            return said

        try:
            assert "plugscope.json:1:2" in up_to("Nothing runs")
            save(config, "{}")
            started = up_to("task poll")
            assert "acme.review [info] ready\\x1b[2J limit=5" in started
            assert "plugscope." not in started
            save(plugin, PLUGIN.format(limit="1 / 0"))
            broken = up_to("Traceback") + up_to("ZeroDivisionError")
            assert "revision 1 is still serving" in broken
            assert broken.count("File ") == broken.count('File ".plugscope/plugins/review.py"') == 2
            save(plugin, PLUGIN.format(limit=5))
            up_to("acme.review: mended")
            save(plugin, PLUGIN.format(limit=6))
            up_to("replaced revision 1 with 3")
            save(config, "[")
            up_to("The round is rejected")
            save(config, "{}")
            up_to("mended: plugscope.json")
            plugin.unlink()
            up_to("acme.review: stopped")
            dev.send_signal(signal.SIGINT)
            assert (dev.communicate(timeout=20)[1], dev.returncode) == ("", 130)
        finally:
            dev.kill()
