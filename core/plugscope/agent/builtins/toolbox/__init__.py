"""The built-in tools, one plugin each."""

from typing import Any

from plugscope_api import Plugin

from . import edit, glob, grep, patch, question, read, shell, skill, subagent, write

_TOOLS = (read, write, edit, patch, glob, grep, shell, skill, subagent, question)
PRE: tuple[Plugin[Any], ...] = tuple(tool.plugin for tool in _TOOLS)
POST: tuple[Plugin[Any], ...] = ()
