"""The `plugscope` command. Results go to stdout, problems to stderr, and failure exits non-zero."""

import io
import logging
import os
import signal
import sys

from cyclopts import App

from plugscope import __version__
from plugscope_api import ConfigError, DuplicateId, StoreError

from ..extras import MissingExtra
from .signals import clean_up_on_signals
from .terminal import Failed, Log, complain

# Each command is the function `command` in the module of its name, imported only when it is chosen.
COMMANDS = {
    "run": "Send a prompt to an agent.",
    "call": "Call one tool.",
    "status": "Show each plugin's state and any problems, or what a live server is running.",
    "graph": "Draw which plugin provides each service, and which use it.",
    "list": "List agents, tools, commands, skills, models or sessions.",
    "config": "Show the merged config, and the file behind each value.",
    "trust": "Let a project's own files run code, or stop letting them.",
    "login": "Sign in to an MCP server or another integration.",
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # as stderr does, where the locale cannot spell a character
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.getLogger("plugscope").addHandler(Log())
    clean_up_on_signals()
    try:
        app()
    except BrokenPipeError:  # as when the output goes to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or flushing it at exit would fail again
        sys.exit(128 + signal.SIGPIPE)
    except (Failed, ConfigError, DuplicateId, StoreError, MissingExtra, NotADirectoryError) as error:
        complain(str(error))
        sys.exit(1)
