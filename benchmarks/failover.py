"""Two `plugscope serve` processes on one PostgreSQL, and one is killed with -9 while sessions are running on both.

    python -m benchmarks.failover [--sessions 200] [--by-lease]

It starts its own PostgreSQL and model on this machine, and fails unless every promise held.
"""

import argparse
import json
import os
import ssl
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import anyio
import httpx2

from tests.agent.models.loopback import Loopback, says
from tests.postgres import cluster
from tests.support import write

PROMPTS = 3
PLUGIN = """
import os, anyio
from plugscope_api import Plugin, Tool

@Plugin.define("failover.work")
async def plugin(ctx):
    async def work(input, call):
        doomed = (ctx.location.directory / f"doomed-{os.getpid()}").exists()
        with open(ctx.location.directory / "calls", "a") as log:
            print(input["job"], "stuck" * doomed, file=log)
        await anyio.sleep(600 if doomed else 0.2)  # so that the kill is sure to find a call under way
        return f"did {input['job']}"

    await ctx.tool.transform(lambda tools: tools.add(Tool(name="work", input={"type": "object"}, execute=work)))
"""


def model(request):
    last = request.body["messages"][-1]
    if last["role"] == "tool":
        return says(f"I {last['content']}")
    return says(calls=[("work", {"job": last["content"].split()[-1]})])


class Workers:
    """A client that asks the other worker when one does not answer."""

    def __init__(self, urls):
        self.urls = urls
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # unused, but each client would load certificates

    async def post(self, client, worker, route, **arguments):
        try:
            response = await client.post(f"{self.urls[worker]}/session/{route}", json=arguments)
        except httpx2.TransportError:
            response = await client.post(f"{self.urls[1]}/session/{route}", json=arguments)
        assert response.status_code == 200 or response.json()["type"] == "TurnFailed", response.text
        return response.json()

    def client(self):
        headers = {"Authorization": "Bearer failover"}
        return httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False, verify=self._tls)


async def converse(workers, number, streamed, outcomes):
    """Queue prompts on both workers, and then hold the stored history against all that was acknowledged."""
    async with workers.client() as client:

        async def post(worker, route, **arguments):
            return await workers.post(client, worker % 2, route, **arguments)

        id = (await post(1, "create"))["id"]
        jobs = [f"{number}-{prompt}" for prompt in range(PROMPTS)]
        turns = [await post(number + n, "send", id=id, text=job, key=job) for n, job in enumerate(jobs)]
        replies = [await post(number, "wait", id=id, turn_id=turn["id"]) for turn in turns]
        assert (await post(1, "prompt", id=id, text=f"{number}-last"))["text"] == f"I did {number}-last"

        stored, messages = await post(1, "turns", id=id), await post(1, "messages", id=id)
        assert [turn["id"] for turn in stored[:-1]] == [turn["id"] for turn in turns]
        assert [each["parts"][0]["text"] for each in messages if each["role"] == "user"] == [*jobs, f"{number}-last"]
        parts = [part for message in messages for part in message["parts"]]
        for job, turn, reply in zip(jobs, stored, replies, strict=False):
            outcomes[turn["status"]] += 1
            if turn["status"] != "crashed":
                assert turn["reply"] == reply and {"type": "Text", "text": f"I did {job}"} in parts
            assert ("text" in reply) == (turn["status"] == "completed")
        calls, results = ([part["id"] for part in parts if part["type"] == kind] for kind in ("ToolUse", "ToolReply"))
        assert calls == results
        assert all(result in parts for result in streamed.get(id, ()))


async def watch(workers, streamed, task_status):
    async with workers.client() as client, client.stream("GET", f"{workers.urls[1]}/events?after=0") as response:
        task_status.started()
        async for line in response.aiter_lines():
            if line.startswith("data:") and (event := json.loads(line[5:]))["type"] == "call.ended":
                streamed.setdefault(event["session_id"], []).append(event["result"])


async def failover(folder, store, sessions, *, by_lease=False):
    calls, streamed, outcomes = folder / "calls", {}, Counter()
    with ExitStack() as stack, anyio.fail_after(300):
        write(folder / "plugscope.json", stack.enter_context(Loopback(model)).config())
        write(folder / ".plugscope/plugins/work.py", PLUGIN)
        calls.touch()
        command = [sys.executable, "-m", "plugscope", "serve", "--port=0", "--trust", folder]
        environment = {**os.environ, "PLUGSCOPE_STORE": store, "PLUGSCOPE_TOKEN": "failover"}
        environment["XDG_CONFIG_HOME"] = str(folder / "no-user-config")
        processes = []
        for _ in range(2):
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].kill)
        workers, doomed = Workers([each.stdout.readline().decode().strip() for each in processes]), processes[0]

        began = time.monotonic()
        async with anyio.create_task_group() as watching:
            await watching.start(watch, workers, streamed)
            async with anyio.create_task_group() as conversations:
                for number in range(sessions):
                    conversations.start_soon(converse, workers, number, streamed, outcomes)
                while calls.read_text().count("\n") < sessions * PROMPTS // 3:
                    await anyio.sleep(0.01)
                (folder / f"doomed-{doomed.pid}").touch()
                while "stuck" not in calls.read_text():
                    await anyio.sleep(0.01)
                doomed.kill()
                killed = time.monotonic()
                if not by_lease:  # until it is reaped it seems alive, as one on another machine would
                    doomed.wait()
            watching.cancel_scope.cancel()

    runs = Counter(line.split()[0] for line in calls.read_text().splitlines())
    assert max(runs.values()) == 1, runs.most_common(3)
    assert outcomes["crashed"] and outcomes["crashed"] + outcomes["completed"] == sessions * PROMPTS, outcomes
    seconds = {"seconds before the kill": killed - began, "seconds after it": time.monotonic() - killed}
    counts = {"sessions that went on": sessions, "prompts acknowledged": sessions * PROMPTS, **outcomes}
    return counts | {"calls, each run once": len(runs)} | {name: round(value, 1) for name, value in seconds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.failover", description=__doc__.splitlines()[0])
    parser.add_argument("--sessions", type=int, default=200, choices=range(2, 201), metavar="2..200")
    parser.add_argument("--by-lease", action="store_true", help="hide the death, as another machine's is hidden")
    chosen = parser.parse_args()
    with cluster(durable=True) as postgres, tempfile.TemporaryDirectory() as temporary:
        found = anyio.run(lambda: failover(Path(temporary), postgres.url(), chosen.sessions, by_lease=chosen.by_lease))
    for name, value in found.items():
        print(f"{name:26}{value:>8}")
