"""What a command does when it is told to stop."""

import signal
from contextlib import AbstractContextManager

import anyio


def clean_up_on_signals() -> None:
    """SIGTERM acts as Ctrl-C, unless a command has its own way to stop, and SIGHUP acts as SIGTERM."""

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, lambda *_: None)  # a closing terminal may send two, and a second would hurry us
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `plugscope run &` starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, hang_up)


def waking_on_signals() -> AbstractContextManager[object]:
    """A block in which every signal wakes the event loop.

    asyncio sleeps through one that goes to another thread, or that comes just before it waits, unless it handles some
    signal itself. SIGURG means nothing to us, and is ignored by default.
    """
    return anyio.open_signal_receiver(signal.SIGURG)
