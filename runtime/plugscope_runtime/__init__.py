"""An effect runtime with typed scopes, for asyncio and trio.

From the ground up:

    effects      Effect, Gen, @effect: a lazy call that lists its errors and needs
    failures     fail, wait, run, and catch (catching): typed failures, apart from defects and cancellation
    services     need: what running code can ask for
    scope        Scope: owns tasks (fiber), context managers (managers) and finalizers, and ends them (closing)
    resources    scoped, acquire, enter, defer, on_exit, fork, background: a Scope, from inside an effect
    concurrency  gather, race, timeout, retry, uninterruptible
    layers       Layer: recipes for services, which form a graph, and are built in its order (building)
    reloading    reloadable: services that are replaced while in use
    sharing      keyed, pool: resources that many pieces of work share
    streams      stream: values from code that holds resources
    lowlevel     what those are made of: a Scope with a count of users (counted), and a map of them (entries)
    testing      what a test uses to find leaks
"""

from .catching import Catch, catch
from .closing import CleanupTimeout
from .concurrency import gather, race, retry, timeout, uninterruptible
from .effects import Effect, Gen, Op, effect, succeed
from .exits import Cancelled, Crashed, Exit, Failed, Succeeded
from .failures import StrayCancellation, fail, from_result, outcome, run, wait
from .fiber import Fiber, FiberCancelled
from .layers import Layer, Services, layer
from .managers import ManagerExited
from .reloading import Reloadable, reloadable
from .resources import acquire, background, defer, enter, fork, on_exit, scoped, subscope
from .scope import Alive, Scope, ScopeClosed
from .services import Environment, MissingService, Need, need
from .sharing import Keyed, Pool, keyed, pool
from .streams import Emit, Stream, stream

__all__ = [
    "Alive", "Cancelled", "Catch", "CleanupTimeout", "Crashed", "Effect", "Emit", "Environment", "Exit", "Failed",
    "Fiber", "FiberCancelled", "Gen", "Keyed", "Layer", "ManagerExited", "MissingService", "Need", "Op", "Pool",
    "Reloadable", "Scope", "ScopeClosed", "Services", "StrayCancellation", "Stream", "Succeeded", "acquire",
    "background", "catch", "defer", "effect", "enter", "fail", "fork", "from_result", "gather", "keyed", "layer",
    "need", "on_exit", "outcome", "pool", "race", "reloadable", "retry", "run", "scoped", "stream", "subscope",
    "succeed", "timeout", "uninterruptible", "wait",
]  # fmt: skip
