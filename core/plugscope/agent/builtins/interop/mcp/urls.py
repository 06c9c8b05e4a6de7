"""A URL that keeps out of logs."""

from __future__ import annotations

import httpx2


class QuietURL(httpx2.URL):
    """httpx2 logs the URL of every request, and a server's may hold a key in its path or its query."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc.decode()}/..."
