"""Detects changes to what the whole process shares: environment, working directory, signals and logging."""

import _signal  # type: ignore[import-not-found]  # under `signal.signal`, however that was imported
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import getcwd  # as it is before any mock stands in for it
from typing import Any

from .blocks import Thing, note, open_blocks, owners
from .spies import listen, spy

SETTINGS = ("environment variable", "working directory")
"""The kinds that are left changed, where others are left alive."""
_SIGNALS = {each.value: each.name for each in signal.Signals}


def _changing(kind: str, name: str, read: Callable[[], Any], write: Callable[[Any], object], *usual: object) -> None:
    """Call it before the change. A setting answers to whoever changed it last, and a `usual` value is no leak."""
    (inside, trail), mark, before = owners(), (kind, name), read()
    thing = Thing(kind, name, mark, lambda: read() not in (before, *usual), partial(write, before))
    for block in [*open_blocks]:
        if block not in inside:
            block.things.pop(mark, None)
        elif mark not in block.things or not block.things[mark].is_alive():
            note(thing, ([block], trail))


@listen("os.putenv", "os.unsetenv")
def _environment(key: Any, value: object = None) -> None:
    name = os.fsdecode(key)

    def write(value: str | None) -> None:
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    _changing("environment variable", name, partial(os.environ.get, name), write)


@listen("os.chdir")
def _directory(path: object) -> None:
    def read() -> str | None:
        with suppress(FileNotFoundError):
            return getcwd()
        return None

    _changing("working directory", "", read, os.chdir)


@spy(_signal, "signal")
def _signal_handler(set_handler: Callable[..., Any], number: int, handler: object) -> Any:
    if isinstance(number, int) and 0 < number < signal.NSIG:
        name = _SIGNALS.get(number, str(number))
        usual = signal.SIG_DFL, signal.default_int_handler  # which asyncio puts back, whatever was there
        _changing("signal handler", name, partial(signal.getsignal, number), partial(signal.signal, number), *usual)
    return set_handler(number, handler)


@spy(signal, "alarm", "setitimer")
def _alarm(set_alarm: Callable[..., Any], *args: Any) -> Any:
    which = args[0] if args[1:] else signal.ITIMER_REAL
    _changing("timer", "alarm", lambda: signal.getitimer(which)[0] > 0, lambda _: signal.setitimer(which, 0), False)
    return set_alarm(*args)


@spy(logging.Logger, "addHandler")
def _log_handler(add: Callable[..., None], logger: logging.Logger, hdlr: logging.Handler) -> None:
    is_new = hdlr not in logger.handlers
    add(logger, hdlr)
    is_shared = logger is logging.root or logger.manager.loggerDict.get(logger.name) is logger
    if is_new and is_shared and not isinstance(hdlr, logging.NullHandler):
        name, remove = f"{type(hdlr).__name__} on {logger.name!r}", partial(logger.removeHandler, hdlr)
        note(Thing("log handler", name, id(hdlr), lambda: hdlr in logger.handlers, remove))
