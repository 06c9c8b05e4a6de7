"""The plugin host. From the top floor down, and imports point down only:

    cli, server, testing    front ends. They run plugins only through a Host
    host, location          assembly: a Host is a Layer, and each Location a Layer in a child Scope
    builtins                the internal plugins
    context                 binds a plugin's Context to the services below
    plugins, sessions       selection, import and activation; the step loop and its history
    tools, models           the one call path; from a model's name to its reply
    permission              rules and approvals
    config, store, state    files to records; SQL; generations, leases, hooks and events
    wire, schema            records as JSON; checking and structuring
    the other modules       settings, logging, optional libraries, child processes, paths and text

Plugins import `plugscope_api`, not this.
"""

from plugscope.kernel import VERSION as __version__
from plugscope.kernel import Timeouts

from .host import Host
from .location import Location

__all__ = ["Host", "Location", "Timeouts", "__version__"]
