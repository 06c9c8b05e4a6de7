"""What surfaces and front ends are made of, for those who write an extension. A plugin needs none of it."""

from .domain import suggest
from .operation import errors_of
from .port import Reporter, Table
from .rpc import RPCS
from .secrets import MASK, without_secrets
from .surface import action, surfaces_of

__all__ = ["MASK", "RPCS", "Reporter", "Table", "action", "errors_of", "suggest", "surfaces_of", "without_secrets"]
