"""Kills a worker at each of its writes in turn, and has another finish the job. Prints a line for each story."""

import json
import os
import signal
import sys
import traceback
from itertools import count
from pathlib import Path

import anyio

from plugscope.store.postgres import Postgres
from plugscope.store.sqlite import Sqlite
from plugscope_api import TurnFailed
from tests.agent.sessions.desk import delegating, desk, orders, refund
from tests.agent.sessions.fakes import results

PROMPT = orders(refund(1), ("wipe", {}), delegating(refund(2)))


def die_at(point):
    """Before a write if the point is even, and after it if odd."""
    points = count()

    def dying(write):
        async def wrapped(*args, **options):
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            rows = await write(*args, **options)
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)
            return rows

        return wrapped

    for kind in (Sqlite, Postgres):
        kind.write = dying(kind.write)


async def work(folder, store, report):
    def note(*what):
        with (folder / "log").open("a") as log:
            print(json.dumps(what), file=log)

    async def answer_all():
        while True:
            for question in await here.permission.list():
                note("asked", question.tool, *question.input.values())
                await here.permission.reply(question.id, "reject" if question.tool == "wipe" else "once", message="no")
            await anyio.sleep(0.005)

    async with desk(folder, store, lambda call: note(*call)) as (_, here), anyio.create_task_group() as tasks:
        [session] = await here.session.list() or [await here.session.create()]
        turn = await here.session.send(session.id, PROMPT, key="the one")
        tasks.start_soon(answer_all)
        try:
            with anyio.fail_after(30):
                await here.session.wait(session.id, turn.id)
        except TurnFailed:
            pass
        tasks.cancel_scope.cancel()
        if report:
            with anyio.CancelScope(shield=True):
                family = [session, *await here.session.list(parent_id=session.id)]
                stored = [result for each in family for result in results(await here.session.messages(each.id))]
                [turn] = await here.session.turns(session.id)
                note("end", turn.status, [(result.tool, result.content) for result in stored])


def in_a_process(point, *args):
    """Says whether it was killed."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    try:
        die_at(point)
        anyio.run(work, *args, point is None)
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def main(root, store, first, step):
    (warm := Path(root, "warm")).mkdir()
    anyio.run(work, warm, ":memory:", False)  # so that no child has anything left to import
    for point in count(int(first), int(step)):
        (folder := Path(root, str(point))).mkdir()
        killed = in_a_process(point, folder, store)
        in_a_process(None, folder, store)
        print(json.dumps([json.loads(line) for line in (folder / "log").read_text().splitlines()]), flush=True)
        if not killed:
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
