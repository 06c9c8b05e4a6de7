"""Model providers, their protocols and their credentials."""

from typing import Any

from plugscope_api import Plugin

from . import configured, integrations, script, vendors

PRE: tuple[Plugin[Any], ...] = (script.plugin, *vendors.PLUGINS, integrations.plugin, configured.plugin)
POST: tuple[Plugin[Any], ...] = ()
