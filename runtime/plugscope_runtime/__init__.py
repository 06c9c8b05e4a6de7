"""An effect runtime with typed scopes, for asyncio and trio.

From the ground up:

    effects      Effect, Gen, @effect: a lazy call that lists its errors and needs
    failures     fail, catch, wait, run: typed failures, apart from defects and cancellation
    services     need: what running code can ask for
    scope        Scope: owns tasks (fiber), context managers (managers) and finalizers, and ends them (cleanup)
    resources    scoped, acquire, enter, defer, on_exit, fork: a Scope, from inside an effect
    concurrency  gather, race, timeout, retry, uninterruptible
    layers       Layer: recipes for services, which form a graph, and are built by a plan (building)
    testing      no_leaks, Recorder, cancellation_sweep
"""

from .cleanup import CleanupTimeout
from .concurrency import gather, race, retry, timeout, uninterruptible
from .effects import Effect, Gen, Op, effect, succeed
from .exits import Cancelled, Crashed, Exit, Failed, Succeeded
from .failures import StrayCancellation, catch, fail, from_result, outcome, run, wait
from .fiber import Fiber, FiberCancelled
from .layers import Layer, Services, layer
from .managers import ManagerExited
from .resources import acquire, defer, enter, fork, on_exit, scoped, subscope
from .scope import Alive, Scope, ScopeClosed
from .services import Environment, MissingService, Need, need

__all__ = [
    "Alive", "Cancelled", "CleanupTimeout", "Crashed", "Effect", "Environment", "Exit", "Failed", "Fiber",
    "FiberCancelled", "Gen", "Layer", "ManagerExited", "MissingService", "Need", "Op", "Scope", "ScopeClosed",
    "Services", "StrayCancellation", "Succeeded", "acquire", "catch", "defer", "effect", "enter", "fail", "fork",
    "from_result", "gather", "layer", "need", "on_exit", "outcome", "race", "retry", "run", "scoped", "subscope",
    "succeed", "timeout", "uninterruptible", "wait",
]  # fmt: skip
