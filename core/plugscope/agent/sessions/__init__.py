"""Sessions, their turns, and the steps of those.

A session
    service     the operations of `ctx.session`
    catalog     the sessions of one Location, with the `labels` that they are listed by
    history     its messages and notes; `pages` lists them, `forks` copies them and `compaction` shortens them
    records     the stored format

A turn
    prompts     from a caller's arguments to a stored turn, with `outputs` for the class of its reply
    turns       queueing one, and waiting for it; `streams` gives its events
    claims      one worker's fenced right to run it, which `heartbeat` renews
    dispatcher  runs those of this `worker`, and takes over those that `recovery` finds
    running     one worker's part in it, up to its `ending`

A step
    loop        takes one after another, with the prompts that `steering` adds, within the budgets of `spending`
    replies     asks the model; `generator` makes the requests that are no step
    calls       runs its calls, each as the store's `step` has it, with the questions of `asking`
"""

from typing import get_args

from plugscope.kernel import tag_records
from plugscope_api import Part

from .catalog import origin_in, session_of
from .dispatcher import DETACHED
from .heartbeat import heartbeat
from .service import Sessions, live
from .turns import loop_around

__all__ = ["DETACHED", "Sessions", "heartbeat", "live", "loop_around", "origin_in", "session_of"]

tag_records(*get_args(Part))
