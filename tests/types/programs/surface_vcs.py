# pyright: strict
"""A surface is declared once. A wrong name, argument or error is refused, in its implementation and in a call."""

from collections.abc import Sequence
from typing import assert_type

from returns.result import Result

from plugscope_api import Branch, Context, FileChange, FileDiff, Location, Plugin, VcsError, VcsInfo, implementation
from plugscope_api.agent.vcs import VcsOperations
from plugscope_runtime import Gen, layer, run


class AllButDiff:
    @implementation(VcsError)
    async def info(self) -> VcsInfo | None: ...
    @implementation(VcsError)
    async def branches(self) -> list[Branch]:
        return []

    @implementation()
    async def status(self) -> list[FileChange]:
        return []


class Right(AllButDiff):
    @implementation(VcsError)
    async def diff(self, base: str | None = None, *, paths: Sequence[str] = (), context: int = 3) -> list[FileDiff]:
        return []


class WrongName(AllButDiff):
    @implementation(VcsError)
    async def dif(self, base: str | None = None, *, paths: Sequence[str] = (), context: int = 3) -> list[FileDiff]:
        return []


class WrongArgument(AllButDiff):
    @implementation(VcsError)
    async def diff(self, base: str | None = None, *, paths: Sequence[str] = (), context: str = "") -> list[FileDiff]:
        return []


class WrongKeyword(AllButDiff):
    @implementation(VcsError)
    async def diff(self, base: str | None = None, *, files: Sequence[str] = (), context: int = 3) -> list[FileDiff]:
        return []


class WrongError(AllButDiff):
    @implementation(OSError)
    async def diff(self, base: str | None = None, *, paths: Sequence[str] = (), context: int = 3) -> list[FileDiff]:
        return []


Plugin.define("vcs", provides=lambda ctx: layer(VcsOperations).value(Right()))
Plugin.define("vcs", provides=lambda ctx: layer(VcsOperations).value(WrongName()))  # refused: diff
Plugin.define("vcs", provides=lambda ctx: layer(VcsOperations).value(WrongArgument()))  # refused: context
Plugin.define("vcs", provides=lambda ctx: layer(VcsOperations).value(WrongKeyword()))  # refused: files
Plugin.define("vcs", provides=lambda ctx: layer(VcsOperations).value(WrongError()))  # refused: OSError


async def calls(here: Location) -> None:
    assert_type(await run(here.vcs.diff("main", paths=["src"])), Result[list[FileDiff], VcsError])
    await here.vcs.dif("main")  # refused: dif
    await here.vcs.diff("main", context="3")  # refused: context
    await here.vcs.diff("main", files=["src"])  # refused: files


def the_right_error(ctx: Context) -> Gen[list[FileDiff], VcsError]:
    return (yield from ctx.vcs.diff())


def the_wrong_error(ctx: Context) -> Gen[list[FileDiff], OSError]:
    return (yield from ctx.vcs.diff())  # refused: VcsError
