"""MCP servers and Code Mode."""

from typing import Any

from plugscope_api import Plugin

from .codemode import plugin as code_mode
from .mcp import client, configured, resources, starter

PRE: tuple[Plugin[Any], ...] = (client, configured.plugin, resources.plugin)
POST: tuple[Plugin[Any], ...] = (code_mode, starter)
