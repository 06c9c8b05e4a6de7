"""What a plugin imports. Nothing here does I/O.

    plugin, context        Plugin.define, and the Context that setup is given
    domain, hooks, event   the three mechanisms: transforms say what exists, hooks adjust, events observe
    activation             outcomes and status
    port                   the one seam between all this and a host

Every other module is one attribute of the Context, with its records, hook events and errors.
"""

from .activation import *
from .agent.agents import *
from .agent.command import *
from .agent.integration import *
from .agent.mcp import *
from .agent.message import *
from .agent.model import *
from .agent.permission import *
from .agent.reference import *
from .agent.session import *
from .agent.session_events import *
from .agent.session_hooks import *
from .agent.shell import *
from .agent.skill import *
from .agent.tool import *
from .agent.vcs import *
from .agent.websearch import *
from .agent.worktree import *
from .context import *
from .domain import *
from .errors import *
from .event import *
from .explain import *
from .hooks import *
from .location import *
from .plugin import *
from .port import *
from .rpc import *
from .secrets import *
from .storage import *
