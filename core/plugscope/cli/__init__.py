"""The `plugscope` command. Results go to stdout, problems to stderr, and failure exits non-zero."""

import logging
import signal
import sys

from cyclopts import App

from plugscope import __version__
from plugscope_api import ConfigError, DuplicateId, StoreError

from ..extras import MissingExtra
from .terminal import Failed, Log, complain

# Each command is the function `command` in the module of its name, imported only when it is chosen.
COMMANDS = {
    "run": "Send a prompt to an agent.",
    "call": "Call one tool.",
    "status": "Show each plugin's state, and any problems.",
    "graph": "Draw which plugin provides each service, and which use it.",
    "list": "List agents, tools, commands, skills, models or sessions.",
    "config": "Show the merged config, and the file behind each value.",
    "trust": "Let a project's own files run code, or stop letting them.",
    "mcp": "Serve a project's tools to an MCP client over stdio.",
    "serve": "Serve projects over HTTP.",
    "new": "Write a plugin package, with a passing test.",
    "check": "Try a plugin or a family, with no test written.",
    "explain": "Show who set a record's fields, who runs a hook, or which rule decides.",
    "dev": "Watch a project, and show each round's outcomes.",
}


def main() -> None:
    """The entry point of the `plugscope` command."""
    app = App(name="plugscope", help="Run a project's plugins, tools and agents.", version=__version__)
    for name, summary in COMMANDS.items():
        app.command(f"plugscope.cli.{name}:command", name=name, help=summary)
    logging.getLogger("plugscope").addHandler(Log())
    _clean_up_on_signals()
    try:
        app()
    except (Failed, ConfigError, DuplicateId, StoreError, MissingExtra, NotADirectoryError) as error:
        complain(str(error))
        sys.exit(1)


def _clean_up_on_signals() -> None:
    """SIGTERM acts as Ctrl-C, unless a command has its own way to stop, and SIGHUP acts as SIGTERM."""

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, lambda *_: None)  # a closing terminal may send two, and a second would hurry us
        signal.raise_signal(signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `plugscope run &` starts with it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, hang_up)
