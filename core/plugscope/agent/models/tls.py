"""Tls: the certificates that a Host trusts. Loading them is nearly all that an HTTP client costs."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl import SSLContext


class Tls:
    """All that Locations' clients share. Each has its own connections and cookies, and none resumes a TLS session."""

    @cached_property
    def context(self) -> SSLContext:
        import httpx2

        return httpx2.create_ssl_context()
