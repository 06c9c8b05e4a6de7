"""Where a Location's config may be: the user's folders, those above and in the project, and the machine's."""

from __future__ import annotations

import getpass
import os
import sys
from pathlib import Path

from plugscope.kernel import absolute
from plugscope_api import LocationRef

from ..settings import HostSettings

NAMES = ("opencode", "plugscope")
FILE_NAMES = tuple(f"{name}.{suffix}" for name in NAMES for suffix in ("json", "jsonc"))
FOLDER_NAMES = tuple(f".{name}" for name in NAMES)
MANAGED = Path("/Library/Application Support" if sys.platform == "darwin" else "/etc")
PREFERENCES = Path("/Library/Managed Preferences")
_PLIST = "ai.opencode.managed.plist"


def user_folders() -> list[Path]:
    """All the folders that may be the user's own, lowest precedence first. The second replaces the first, if given."""
    base = os.environ.get("XDG_CONFIG_HOME", "")
    opencode, ours = ((Path(base) if os.path.isabs(base) else Path.home() / ".config") / name for name in NAMES)
    named = os.environ.get("OPENCODE_CONFIG_DIR")
    return [opencode, absolute(Path.cwd(), named), ours] if named else [opencode, ours]


class Places:
    """The places that one Location reads, each list lowest precedence first. They need not exist.

    All that belongs to the user, the machine or the process's environment counts only with `user_config`.
    """

    def __init__(self, location: LocationRef, settings: HostSettings) -> None:
        own = settings.user_config
        self.variables = os.environ if own else dict[str, str]()
        *replaced, opencode, ours = user_folders()
        self.replaced = replaced if own else []
        self.user = [opencode, ours] if own else []
        self.managed = [MANAGED / name for name in NAMES] if own else []
        is_mac = own and os.path.isdir(PREFERENCES)
        self.preferences = [PREFERENCES / getpass.getuser() / _PLIST, PREFERENCES / _PLIST] if is_mac else []
        """The first of these that exists is read."""
        self.skill_homes = (".agents",) if self._is_on("OPENCODE_DISABLE_CLAUDE_CODE") else (".claude", ".agents")
        self.instructions = ("AGENTS.md", "CLAUDE.md") if ".claude" in self.skill_homes else ("AGENTS.md",)

        turned_off = self._is_on("OPENCODE_DISABLE_PROJECT_CONFIG") or self._is_on("OPENCODE_CONFIG_PROJECT_DISABLE")
        downward = [*reversed(location.directory.parents), location.directory]
        root = downward.index(location.project)
        reads_project = settings.project_config and location.has_directory and not turned_off
        self.levels = downward[root:] if reads_project else []
        """From the project's root down to the directory."""
        self.above = downward[:root] if reads_project else []

    def _is_on(self, variable: str) -> bool:
        return self.variables.get(variable, "").lower() in ("1", "true")
