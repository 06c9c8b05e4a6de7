"""The command `plugscope call`."""

from typing import Annotated

from cyclopts import Parameter

from plugscope_api import ToolError

from ..log import trace
from .project import HERE, Json, Project
from .terminal import Failed, show, show_json
from .traces import readable


async def command(
    tool: str,
    input: Annotated[str, Parameter(name="JSON")] = "{}",
    /,
    *,
    agent: str | None = None,
    project: Project = HERE,
    json: Json = False,
) -> None:
    """Call one tool, through its hooks, schemas and permissions.

    Parameters
    ----------
    tool
        The tool's id.
    input
        Its input.
    agent
        Call it under this agent's permissions.
    """
    async with project.open() as here:
        try:
            result = await here.tool.call(tool, input, agent=agent)
        except ToolError as error:
            raise Failed(f"{error.status}: {error}") from None
        except Exception as defect:
            raise Failed(f"crashed:\n{readable(trace(defect))}") from None
    if json:
        show_json(result)
    else:
        show(result.content)
