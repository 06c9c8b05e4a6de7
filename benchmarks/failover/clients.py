"""Tenants who prompt, approve and follow events. They retry as any client would, and keep all that they see."""

import asyncio
import json
import random
import time
from contextlib import asynccontextmanager, suppress

import anyio

CALLS = ("work", "work", "refund", "refund", "refund", "subagent work", "subagent refund")
KINDS = ("chat",) * 12 + CALLS
_LAST = "the last session"


class Client:
    """One tenant. `ports` gives those of the workers that a load balancer would send to."""

    def __init__(self, tenant, ports, seed):
        self.tenant = tenant
        self._ports = ports
        self._seed = seed
        self._answering = set()
        self._caught_up = anyio.Event()
        self.seen = {"sessions": [], "answers": {}, "listed": [], "events": [], "prying": [], "errors": []}

    @asynccontextmanager
    async def _request(self, method, path, body=b""):
        """HTTP/1.0 by hand: a client library would take as much of the machine as the workers do."""
        while not (ports := self._ports()):
            await anyio.sleep(0.05)
        reader, writer = await asyncio.open_connection("127.0.0.1", random.choice(ports))
        try:
            head = f"{method} {path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {self.tenant}\r\n"
            writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
            yield int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader
        finally:
            writer.close()

    async def post(self, route, **arguments):
        """The status and the JSON of the first answer that does not say to try again."""
        while True:
            with suppress(OSError, EOFError, json.JSONDecodeError):
                async with self._request("POST", f"/{route}", json.dumps(arguments).encode()) as (status, body):
                    answer = json.loads(await body.read())
                if status < 500:
                    return status, answer
                if status != 503:
                    self.seen["errors"].append([route, status, answer])
            await anyio.sleep(0.05)

    async def call(self, route, **arguments):
        status, answer = await self.post(route, **arguments)
        if status != 200:
            self.seen["errors"].append([route, status, answer])
        return answer

    async def converse(self, number, stranger):
        """Send a prompt or queue two, wait for them, go on until a turn completes, and read the session back."""
        chance, id = random.Random(f"{self._seed} {number}"), (await self.call("session/create"))["id"]
        session = {"id": id, "prompts": []}
        self.seen["sessions"].append(session)

        async def send(kind):
            text = f"{kind} {self.tenant}-{number}-{len(session['prompts'])}"
            turn = await self.call("session/send", id=id, text=text, key=text)
            session["prompts"].append(prompt := {"text": text, "turn": turn.get("id")})
            return prompt

        async def wait(prompt):
            _, answer = await self.post("session/wait", id=id, turn_id=prompt["turn"])
            prompt["reply"] = answer.get("text")
            return prompt["reply"]

        kinds = KINDS if number >= 2 * len(CALLS) else [CALLS[number % len(CALLS)]]  # so that a short run has each
        for prompt in [await send(chance.choice(kinds)) for _ in range(1 + (chance.random() < 0.15))]:
            reply = await wait(prompt)
        while not reply and len(session["prompts"]) < 8:
            reply = await wait(await send("chat"))
        if number % 10 == 0:
            stranger.seen["prying"].append((await stranger.post("session/messages", id=id))[0])
        turns, messages = [await self.call(f"session/{what}", id=id) for what in ("turns", "messages")]
        session |= {"turns": turns, "messages": messages}

    def watch(self, tasks):
        """Follow events and answer questions, most with "once" and some with a refusal, in this task group."""
        self._tasks = tasks
        tasks.start_soon(self._follow)
        tasks.start_soon(self._list_questions)

    async def _list_questions(self):
        """Answer the questions that no event has told of."""
        while True:
            asked = time.time()
            for question in await self.call("permission/list"):
                self.seen["listed"].append([question["input"]["job"], asked])
                self._consider(question)
            await anyio.sleep(1)

    def _consider(self, question):
        if question["id"] not in self._answering:
            self._answering.add(question["id"])
            self._tasks.start_soon(self._answer, question["id"], question["input"]["job"])

    async def _answer(self, id, job):
        chance = random.Random(f"{self._seed} {job}")
        await anyio.sleep(chance.uniform(0, 0.5))
        given = {"answer": "once"} if chance.random() < 0.8 else {"answer": "reject", "message": "No."}
        record = self.seen["answers"].setdefault(job, {"answer": given["answer"]})
        if (await self.post("permission/reply", id=id, **given))[0] == 200:
            record.setdefault("acknowledged", time.time())
        self._answering.remove(id)

    async def _follow(self):
        """Read the tenant's events from the first, on whichever worker will serve them."""
        position = 0
        while True:
            with suppress(OSError, EOFError):
                async with self._request("GET", f"/events?after={position}") as (status, body):
                    while status == 200:
                        frame = dict(
                            each.split(": ", 1)
                            for each in (await body.readuntil(b"\n\n")).decode().splitlines()
                            if each
                        )
                        position = int(frame["id"])
                        if "data" in frame:
                            self.seen["events"].append([position, event := json.loads(frame["data"])])
                            if event["type"] == "permission.asked":
                                self._consider(event["question"])
                            if _LAST in frame["data"]:
                                self._caught_up.set()
            await anyio.sleep(0.05)

    async def catch_up(self):
        """Return when all the events so far have been read."""
        await self.call("session/create", title=_LAST)
        await self._caught_up.wait()
