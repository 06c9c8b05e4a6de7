"""The command `plugscope list`."""

from typing import Any, Literal

from .project import HERE, Json, Project
from .terminal import show_json, show_table

Kind = Literal["agents", "tools", "commands", "skills", "models", "sessions"]

_COLUMNS: dict[Kind, tuple[str, ...]] = {
    "agents": ("id", "mode", "model", "description"),
    "tools": ("id", "description"),
    "commands": ("id", "description"),
    "skills": ("id", "description"),
    "models": ("id", "name", "context_limit"),
    "sessions": ("id", "agent", "model", "title"),
}


async def command(kind: Kind, /, *, project: Project = HERE, json: Json = False) -> None:
    """List what a project has, after all its plugins and config have been applied."""
    async with project.open() as here:
        records: list[Any] = await getattr(here, kind.removesuffix("s")).list()
    if json:
        show_json(records)
    else:
        show_table(_COLUMNS[kind], ([_first_line(getattr(r, name)) for name in _COLUMNS[kind]] for r in records))


def _first_line(value: object) -> str:
    return "" if value is None else str(value).partition("\n")[0]
