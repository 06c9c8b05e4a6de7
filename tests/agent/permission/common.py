from pathlib import Path

from plugscope_api import Access, Denied, Tool
from tests.support import giving


async def _done(input, call):
    return "done"


def _resources(input):
    for text in input["resources"]:
        resource = Path(text) if input["action"] in ("read", "edit") else text
        yield Access(input["action"], resource, input.get("opaque", False), tuple(input.get("aliases", ())))


probe = giving(Tool(name="probe", input={"type": "object"}, execute=_done, resources=_resources))
"""A tool that asks for whatever its input says."""


def use(here, action, *resources, agent=None, **more):
    return here.tool.call("probe", {"action": action, "resources": [*map(str, resources)], **more}, agent=agent)


async def verdict(*args, **more):
    """For a Host with nobody to ask."""
    try:
        await use(*args, **more)
    except Denied as denied:
        return "ask" if "nobody can be asked" in str(denied) else "deny"
    return "allow"
