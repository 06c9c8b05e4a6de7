"""The agent's part of the API. Each module but `context` is one attribute of the Context, with its records."""

from .agents import *
from .command import *
from .context import *
from .explain import *
from .grants import *
from .integration import *
from .mcp import *
from .message import *
from .model import *
from .model_hooks import *
from .model_protocol import *
from .permission import *
from .reference import *
from .session import *
from .session_errors import *
from .session_events import *
from .session_hooks import *
from .session_records import *
from .shell import *
from .skill import *
from .tool import *
from .vcs import *
from .websearch import *
from .worktree import *
