"""What an embedder chose when it opened a Kernel."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs
from attrs import Attribute, Factory, field, frozen

from plugscope_api import SECRET

VERSION = "0.1.0"
"""plugscope's version."""


def _above_zero(_: object, attribute: Attribute[Any], given: object) -> None:
    if not (isinstance(given, int | float) and given > 0):
        raise ValueError(f"`{attribute.name}` is a number of seconds above 0, or math.inf for no limit, not {given!r}")


@frozen(kw_only=True)
class Timeouts:
    """How many seconds a Kernel or a Host waits for each thing that could hang.

    ```python
    async with Kernel.open("chatbot", timeouts=Timeouts(setup=5)) as kernel: ...
    ```
    """

    setup: float = 30
    """For importing a plugin, and again for its layers and setup."""
    cleanup: float = 10
    """For a plugin's tasks to end, for each of its finalizers, and for each `execute.settled` hook."""
    drain: float = 10
    """For running work to leave an exclusive plugin."""
    grace: float = 5
    """For running work to end by itself when the Kernel closes."""
    idle: float = 900
    """Before an unused Location is evicted."""
    hook: float = field(default=300, validator=_above_zero)
    """For an async hook. Time spent waiting for a person does not count."""
    tool: float = field(default=1800, validator=_above_zero)
    """For a tool call, unless its Tool says otherwise. Time spent waiting for a person does not count."""
    stall: float = field(default=1, validator=_above_zero)
    """Before a blocked event loop is reported. With `math.inf` it is not watched, and no thread is started."""
    claim: float = field(default=15, validator=_above_zero)
    """For a worker to renew its claim on a turn, before another may take the turn over."""


def _name(given: str) -> str:
    if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]*", given):
        raise ValueError(f'a Kernel needs a name of letters, digits, "_", "." and "-", such as "chatbot": {given!r}')
    return given


def _folders(given: Iterable[str | os.PathLike[str]]) -> tuple[Path, ...]:
    if isinstance(given, str | os.PathLike):
        raise TypeError(f"`folders` is a list: write `folders=[{os.fspath(given)!r}]`")
    return tuple(Path(os.path.abspath(os.path.expanduser(each))) for each in given)


@frozen(kw_only=True)
class Settings:
    """The options of `Kernel.open` that its services need."""

    name: str = field(default="plugscope", converter=_name)
    """The application's."""
    store: Any = field(default=None, repr=SECRET)
    folders: tuple[Path, ...] = field(default=(), converter=_folders)
    watch: bool = True
    timeouts: Timeouts = field(default=Timeouts())
    data: Path = field(
        default=Factory(lambda self: platformdirs.user_data_path(self.name), takes_self=True), converter=Path
    )
    home: Path = Factory(Path.cwd)
    """What a relative path in a plain Kernel's `config=` starts from."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.timeouts, Timeouts):
            raise TypeError("`timeouts` is a plugscope.Timeouts, as in `Timeouts(setup=5)`")
