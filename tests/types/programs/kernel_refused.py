# pyright: strict
"""Mistakes with services between plugins, and with an application's hook points."""

from typing import Never

from plugscope import Kernel
from plugscope_api import BaseContext, BaseHandle, Plugin, uses
from plugscope_runtime import Gen, Need, layer, need

from .kernel_accepted import (
    INCOMING,
    JOBS,
    Db,
    Dsn,
    Message,
    Notes,
    configured_db,
    connect,
    db,
    lacks_config,
    lacks_notes,
    notes_layer,
    open_notes,
    refuse_spam,
    shares,
)
from .world import Clock, clock


@Plugin.define("forgets.uses")
def forgets_uses(ctx: BaseContext) -> Gen[None, Never, Need[Db]]:
    yield from need(Db)


@Plugin.define("hides.it", layer=uses(Db).into(notes_layer))
def hides_it(ctx: BaseContext) -> Gen[None, Never, Need[Db]]:
    yield from need(Db)


@Plugin.define("undeclared", layer=uses(Db))
def undeclared(ctx: BaseContext) -> Gen[None, Never, Need[Db]]:
    yield from need(Notes)  # refused: Notes


@Plugin.define("default.needs", layer=uses(Db, default=configured_db))
async def default_needs(ctx: BaseContext) -> None: ...


@Plugin.define("provides.needs", provides=lambda ctx: notes_layer)
async def provides_needs(ctx: BaseContext) -> None: ...


def a_need_that_nothing_covers() -> None:
    Kernel.open("chatbot", plugins=[db, forgets_uses])  # refused: Db
    Kernel.open("chatbot", plugins=[db, hides_it])  # refused: Db
    Kernel.open("chatbot", plugins=[db, lacks_notes])  # refused: Notes
    Kernel.open("chatbot", plugins=[lacks_config])  # refused: Config
    Kernel.open("chatbot", plugins=[default_needs])  # refused: Config
    Kernel.open("chatbot", plugins=[db, provides_needs])  # refused: Db
    Kernel.open("chatbot", plugins=[shares])  # refused: Clock
    Kernel.using(clock).open("chatbot", plugins=[lacks_config])  # refused: Config


def the_wrong_implementation() -> None:
    Plugin.define("p", provides=layer(Db).value(Notes()))  # refused: Notes
    Plugin.define("p", layer=uses(Db), provides=layer(Clock).build(open_notes()))  # refused: Notes
    Plugin.define("p", options=Dsn, provides=lambda ctx: layer(Notes).build(connect(ctx.options)))  # refused: Notes
    Plugin.define("p", options=Message, provides=lambda ctx: layer(Db).build(connect(ctx.options)))  # refused: Dsn
    Plugin.define("p", provides=Db())  # refused: Db
    uses(Db, default=clock)  # refused: Clock


def takes_a_dsn(dsn: Dsn) -> None: ...


@Plugin.define("wrong")
async def wrong(ctx: BaseContext) -> None:
    await ctx.hook(INCOMING, takes_a_dsn)  # refused: Dsn
    await ctx.tool.list()  # refused: tool


def forgets_the_refusal(here: BaseHandle) -> Gen[None]:
    yield from here.fire(INCOMING, Message("hi"))  # refused: Spam


async def the_wrong_record(here: BaseHandle) -> None:
    await here.fire(INCOMING, Dsn(""))  # refused: fire
    await here.domain(JOBS).use("a", refuse_spam)  # refused: Message
