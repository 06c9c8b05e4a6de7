"""The command `plugscope config`."""

import json as jsonlib
from typing import Annotated

from cyclopts import Parameter

from ..agent.config.checking import json_schema
from ..agent.config.loading import Loading
from ..agent.config.showing import settings_of
from ..agent.settings import HostSettings
from ..kernel import Seen, find_location
from .project import HERE, Json, Project
from .terminal import Failed, brief, complain, show, show_json, show_table


def command(
    *, schema: Annotated[bool, Parameter(negative=())] = False, project: Project = HERE, json: Json = False
) -> None:
    """Show the merged config, and the file behind each value. Secrets are masked, and no plugin is started.

    Parameters
    ----------
    schema
        Print the JSON Schema of plugscope.json instead, for an editor.
    """
    if schema:
        show(jsonlib.dumps(json_schema(), indent=2))
        return
    location = find_location(project.directory, None)
    loading = Loading(location, HostSettings(user_config=True), (), project.trust or None, Seen())
    config, settings = loading.config(), settings_of(loading.documents)
    problems = config.problems
    if json:
        show_json({"trusted": config.trusted, "settings": settings, "problems": problems})
    else:
        here = f"{location.directory}/"
        show_table(
            ("key", "value", "file"), ((s.key, brief(s.value, 120), s.file.removeprefix(here)) for s in settings)
        )
        for problem in problems:
            complain(str(problem))
    if errors := sum(problem.error for problem in problems):
        raise Failed(f"{errors} to mend; see above.")
