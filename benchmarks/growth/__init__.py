"""Times the features that have no peer, at a usual size and at ten times that.

A growth of 1 means that each unit of the job costs the same at both sizes. One of 10 means that it costs in proportion
to all that is there.
"""

from . import backends, conversations, families, front_ends, interop, options, plugins, projects
from .trial import Grown, measure

SCENARIOS = {
    scenario.__name__: (scenario, size)
    for module in (projects, plugins, families, conversations, options, backends, interop, front_ends)
    for scenario, size in module.USUAL_SIZES.items()
}

__all__ = ["SCENARIOS", "Grown", "measure"]
