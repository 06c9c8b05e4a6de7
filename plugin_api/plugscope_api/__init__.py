"""What a plugin imports. Nothing here does I/O.

    plugin, context, services   Plugin.define, the BaseContext that setup is given, and services between plugins
    domain, hooks, event        the three mechanisms: transforms say what exists, hooks adjust, events observe
    activation, inspection      outcomes and status; what is running
    deadlines                   what a hook or a tool sees of its deadline
    storage, rpc, explain       the kernel's other surfaces
    surface, operation, action  how a surface is declared, and what its methods return
    port                        the one seam between all this and the kernel
    lowlevel                    what an extension's author needs besides
    agent                       Context, and the agent's surfaces, records and errors

Every public name is imported from here. The agent's are loaded on first use, so a Kernel's plugins never pay for them.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from .action import *
from .activation import *
from .context import *
from .deadlines import *
from .domain import *
from .errors import *
from .event import *
from .explain import *
from .hooks import *
from .inspection import *
from .location import *
from .operation import *
from .plugin import *
from .port import *
from .rpc import *
from .secrets import *
from .services import *
from .storage import *
from .surface import *

if TYPE_CHECKING:
    from .agent import *
else:

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return __dir__()
        if not name[0].isupper() or not hasattr(agent := import_module(".agent", __name__), name):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals().setdefault(name, getattr(agent, name))

    def __dir__() -> list[str]:
        import_module(".agent", __name__)
        ours = [
            module
            for name, module in sys.modules.copy().items()
            if name.startswith(f"{__name__}.") and name != f"{__name__}.lowlevel"
        ]
        return sorted(name for module in ours for name in getattr(module, "__all__", ()))
