"""The step loop and its history.

service     the operations of `ctx.session`
prompts     from a caller's arguments to a stored turn
outputs     a caller's class as a schema, and the reply as an instance
streams     one turn's events, from any worker
turns       a turn from its place in the queue to its recorded end
loop        a turn's model steps and tool calls
generator   the requests that are no step: generate, title, summary
steering    prompts that join the running turn
history     a session's messages and notes
claims      the fenced right of one worker to run a turn
heartbeat   renews the claims, and hears of interrupts
catalog     the sessions of one Location
labels      what sessions are listed by
pages       a session's messages and turns, a page at a time
forks       copying a history
records     the stored format
"""

from typing import get_args

from plugscope.kernel import tag_records
from plugscope_api import Part

from .catalog import origin_in, session_of
from .heartbeat import heartbeat
from .service import Sessions, live

__all__ = ["Sessions", "heartbeat", "live", "origin_in", "session_of"]

tag_records(*get_args(Part))
