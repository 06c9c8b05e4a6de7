"""The built-in tools, one plugin each."""

from typing import Any

from plugscope_api import Plugin

from . import edit, glob, grep, read, shell, skill, subagent, write

PRE: tuple[Plugin[Any], ...] = tuple(tool.plugin for tool in (read, write, edit, glob, grep, shell, skill, subagent))
POST: tuple[Plugin[Any], ...] = ()
