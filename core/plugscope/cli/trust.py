"""The command `plugscope trust`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from ..agent.config.trust import set_trust
from ..agent.settings import HostSettings
from ..kernel import find_location
from .terminal import Failed, show


def command(
    *,
    revoke: Annotated[bool, Parameter(negative=())] = False,
    directory: Annotated[Path, Parameter(name=("-C", "--directory"))] = Path(),
) -> None:
    """Let a project's own files run code, from now on. `plugscope status` lists what they would do.

    Parameters
    ----------
    revoke
        Stop trusting it.
    directory
        The project's directory.
    """
    root = find_location(directory, None).project
    try:
        set_trust(root, HostSettings(), trusted=not revoke)
    except OSError as error:
        raise Failed(f"The choice cannot be recorded: {error}") from None
    show(f"{root} is not trusted." if revoke else f"{root} is trusted. `plugscope trust --revoke` undoes this.")
