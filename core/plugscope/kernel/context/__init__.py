"""Binds the Context, and the embedder's handle, to a Location's services."""

from .operations import FEATURES, Operations, serve
from .plugin_port import make_context

__all__ = ["FEATURES", "Operations", "make_context", "serve"]
