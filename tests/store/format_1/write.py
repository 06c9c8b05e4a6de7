"""Writes sqlite.sql and postgres.sql: what commit 83660e4 has stored at a moment when it is busy.

    mkdir /tmp/old && git archive 83660e4 | tar -xC /tmp/old && cd /tmp/old
    PYTHONPATH=.:core:plugin_api:runtime python "$OLDPWD/tests/store/format_1/write.py"

The project's path becomes @PROJECT@, the key of its journal @JOURNAL@, and this machine's name `elsewhere`.
"""

import hashlib
import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import anyio
from tests.models.loopback import Loopback, says

import plugscope
from plugscope_api import Image, Integration, Plugin, Rule, Text, Tool
from tests.postgres import cluster, programs
from tests.support import giving, opened, saying, until

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108000000003a7e9b5500"
    "00000a49444154789c636000000002000148afa4710000000049454e44ae426082"
)


def model(request):
    last = request.body["messages"][-1]
    if last["role"] == "tool":
        return says(f"It said {last['content'][:10]}")
    tool = last["content"]
    child = {"agent": "general", "description": "Child", "prompt": "say"}
    return says(calls=[(tool, child if tool == "subagent" else {})], reasoning="Thinking")


@Plugin.define("example.notes")
async def notes(ctx):
    await ctx.integration.transform(lambda integrations: integrations.add(Integration("acme", "Acme")))
    for name, view in {"plugin": ctx.storage, "project": ctx.storage.project, "location": ctx.storage.location}.items():
        await view.set("k", {"view": name, "text": "é\0'"})


async def work(project, store, dump):
    held = anyio.Event()

    async def hold(input, call):
        held.set()
        await anyio.sleep_forever()

    tools = giving(saying("hi"), saying("refunded", "refund"), Tool(name="hold", execute=hold))
    with Loopback(model) as server:
        config = server.config() | {"permission": {"say": "ask", "refund": "ask"}}
        async with opened(project, notes, tools, store=store, config=config, ask="queue") as (host, here):
            host.journal(here)
            await here.integration.connect("acme", "not-a-real-key")
            done, running, asking = [(await here.session.create(title=t)).id for t in ("done", "running", "asking")]

            turn = await here.session.send(done, "say", key="first", metadata={"ticket": 7})
            [question] = await until(here.permission.list)
            await here.permission.reply(question.id, "always")
            await here.session.wait(done, turn.id)
            await here.session.prompt(done, "subagent")
            await here.session.set_rules(done, [Rule("shell", "*", "deny")])

            await here.session.send(running, "hold")
            await held.wait()
            await here.session.note(running, "Noted")
            attachments = [Text("Attached"), Image("image/png", PIXEL)]
            await here.session.send(running, "second", key="queued", caller={"user": "ann"}, attachments=attachments)
            await here.session.send(running, "third")

            await here.session.send(asking, "refund")
            await until(here.permission.list)
            await here.session.send(asking, "behind")
            await anyio.sleep(1)  # for the journal
            text = dump()
    key = hashlib.sha256(json.dumps([str(project), None]).encode()).hexdigest()[:32]
    text = re.sub(r"'([0-9a-f]{20}) \d+ [^']*'", r"'\1 1 elsewhere'", text)
    return text.replace(key, "@JOURNAL@").replace(str(project), "@PROJECT@")


def dump_sqlite(file):
    with closing(sqlite3.connect(file)) as connection:
        names = ("journal_mode", "application_id", "user_version")
        pragmas = [f"PRAGMA {name}={connection.execute(f'PRAGMA {name}').fetchone()[0]};" for name in names]
        return "\n".join([*pragmas, *connection.iterdump(), ""])


def dump_postgres(url):
    text = subprocess.check_output([programs() / "pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = [line for line in text.splitlines() if line and not line.startswith(("--", "SET ", "SELECT ", "\\"))]
    return "\n".join([*lines, ""]).replace("public.plugscope_", "plugscope_")


if __name__ == "__main__":
    assert Path(plugscope.__file__).is_relative_to(Path.cwd()), "run it in the old commit's tree"
    folder = Path(__file__).parent
    with tempfile.TemporaryDirectory() as temporary, cluster() as postgres:
        project, file, url = Path(temporary), Path(temporary, "store.db"), postgres.url()
        (folder / "sqlite.sql").write_text(anyio.run(work, project, file, lambda: dump_sqlite(file)))
        (folder / "postgres.sql").write_text(anyio.run(work, project, url, lambda: dump_postgres(url)))
