from itertools import count

import anyio
import pytest
import trio.testing
from anyio.lowlevel import checkpoint

from plugscope_runtime import catch, defer, effect, layer, need, wait

asyncio_only = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class Boom(Exception):
    pass


def raises(error):
    raise error


async def raises_later(error):
    await checkpoint()
    raise error


async def slowly(log, entry):
    await checkpoint()
    await checkpoint()
    log.append(entry)


async def until_cancelled(log, entry="task"):
    try:
        await anyio.sleep_forever()
    finally:
        with anyio.CancelScope(shield=True):
            await slowly(log, entry)


class Connections:
    """Makes numbered resources that take a while to open and to close, and logs both."""

    def __init__(self):
        self.log = []
        self.open = set()
        self._numbers = count(1)

    @effect
    def connect(self, name="", first=checkpoint):
        name = f"{name}{next(self._numbers)}"
        self.open.add(name)
        self.log.append(f"+{name}")
        yield from defer(lambda: self._close(name))
        yield from catch(Boom).call(first)
        return name

    def layer(self, name="", first=checkpoint):
        return layer(str).build(self.connect(name, first))

    async def _close(self, name):
        await slowly(self.log, f"-{name}")
        self.open.remove(name)


@effect
def using(until):
    """Gives the `str` service, once `until` is set."""
    yield from wait(until.wait())
    return (yield from need(str))


def refusing():
    return raises_later(Boom())


def in_mock_time(main):
    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
