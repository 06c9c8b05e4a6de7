from typing import Any, Never, assert_type

from attrs import frozen

from plugscope_api import Budget, Event, Location, ModelError, Reply, Session, SessionError, Turn
from plugscope_runtime import Gen, effect


@frozen
class Ticket:
    subject: str


async def accepted(here: Location, id: str) -> None:
    reply = await here.session.prompt(id, "...", output=Ticket, model=["a/x", "b/y"], budget=Budget(50_000, cost=1))
    assert_type(reply, Reply[Ticket])
    assert_type(reply.output, Ticket)
    assert_type((await here.session.prompt(id, "...", output=list[Ticket])).output, list[Ticket])
    assert_type((await here.session.prompt(id, "...", output={"type": "object"})).output, Any)
    assert_type(await here.session.prompt(id, "...", model="a/x"), Reply)
    assert_type((await here.session.generate("...", output=Ticket)).output, Ticket)

    turn = await here.session.send(id, "...", output=Ticket)
    assert_type((await here.session.wait(id, turn.id, output=Ticket)).output, Ticket)
    assert_type(await here.session.wake(id, "...", steer=False), Turn)
    async with await here.session.stream(id, "...", output=Ticket) as events:
        async for event in events:
            assert_type(event, Event)
        assert_type((await events.reply()).output, Ticket)

    page = await here.session.list(owner="ann", metadata={"ticket": 7}, limit=20)
    assert_type(await here.session.list(after=page[-1].cursor), list[Session])
    messages = await here.session.messages(id, role="assistant", newest_first=True, limit=1)
    await here.session.messages(id, after=messages[-1].number)
    assert_type(await here.session.fork(id, at=messages[0].id), Session)


@effect
def classify(here: Location, id: str) -> Gen[Ticket, SessionError | ModelError, Never]:
    return (yield from here.session.prompt(id, "...", output=Ticket)).output


async def refused(here: Location, id: str) -> None:
    reply = await here.session.prompt(id, "...", output=Ticket)
    print(reply.output.subjct)  # refused: subjct
    await here.session.prompt(id, "...", budget=50_000)  # refused: Budget
    await here.session.send(id, "...", budgt=Budget(cost=1))  # refused: budgt
    await here.session.prompt(id, "...", output=Ticket("x"))  # refused: Ticket
    await here.session.turns(id, status="done")  # refused: done
