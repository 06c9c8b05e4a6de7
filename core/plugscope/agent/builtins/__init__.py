"""The internal plugins. Each folder gives those that run before the users' plugins, and those that run after."""

from typing import Any

from plugscope_api import Plugin

from . import configured, explain, interop, providers, sources, toolbox

_GROUPS = (providers, toolbox, sources, configured, interop)
PRE: tuple[Plugin[Any], ...] = (explain.plugin, *(plugin for group in _GROUPS for plugin in group.PRE))
POST: tuple[Plugin[Any], ...] = tuple(plugin for group in _GROUPS for plugin in group.POST)
