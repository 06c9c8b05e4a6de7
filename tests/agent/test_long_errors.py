"""Every ToolError is cut to what a model can take."""

import dataclasses

import attrs
import pytest

from plugscope_api import Plugin, Tool, ToolError
from tests.agent.sessions.fakes import Fake, use
from tests.support import giving, opened

LONG = "x" * (1 << 20)


class Wordy(ToolError):
    def __str__(self):
        return LONG


@dataclasses.dataclass(frozen=True)
class Frozen(ToolError):
    text: str


@attrs.frozen
class FrozenAndWordy(ToolError):
    text: str

    def __str__(self):
        return self.text


@pytest.mark.parametrize("kind", [ToolError, Wordy, Frozen, FrozenAndWordy])
@pytest.mark.parametrize("raiser", ["tool", "hook"])
async def test_whatever_its_class_and_whoever_raised_it(tmp_path, kind, raiser):
    async def fail(*_):
        raise kind(LONG)

    @Plugin.define("test.hook")
    async def hook(ctx):
        if raiser == "hook":
            await ctx.tool.hook("execute.before", fail)

    async with opened(tmp_path, giving(Tool(name="fail", execute=fail)), hook, Fake([use("fail")]).plugin) as (_, here):
        with pytest.raises(kind) as caught:
            await here.tool.call("fail")
        session = await here.session.create()
        await here.session.prompt(session.id, "Go")
        [reply] = (await here.session.messages(session.id))[2].parts
    for text in (str(caught.value), reply.content):
        assert len(text) < 60_000 and "[Cut to" in text
    assert getattr(caught.value, "text", LONG) == LONG
