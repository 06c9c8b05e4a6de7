"""Web search: backends that plugins add, behind one operation and one tool."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Never, Protocol, TypedDict, Unpack

from attrs import frozen

from plugscope_runtime import Effect

from ..domain import BaseEditor, Domain
from ..hooks import Eventually
from ..operation import remote
from ..surface import Reader, Transformer

__all__ = [
    "SEARCH_BACKENDS", "PluginWebSearch", "SearchBackend", "SearchEditor", "SearchError", "SearchFields", "SearchQuery",
    "SearchResult", "WebSearch", "WebSearchOperations",
]  # fmt: skip


class SearchError(Exception):
    """There is no backend, or it gave no answer. The message may go to the model, so it holds no secret."""


@frozen
class SearchQuery:
    """What a search backend is asked."""

    text: str
    """What to search for."""
    limit: int
    """How many results are wanted. Any more are dropped."""


@frozen
class SearchResult:
    """One page that a search found."""

    url: str
    """The page's address."""
    title: str = ""
    """The page's title."""
    snippet: str = ""
    """A few lines from it."""
    published: str | None = None
    """The date, as the backend writes it."""


@frozen
class SearchBackend:
    """A search engine."""

    id: str
    search: Callable[[SearchQuery], Eventually[Sequence[SearchResult]]]
    """Gives the results, the best first. It raises SearchError when it cannot."""


class SearchFields(TypedDict, total=False):
    """The fields that `SearchEditor.update` can change."""

    search: Callable[[SearchQuery], Eventually[Sequence[SearchResult]]]


class SearchEditor(BaseEditor[SearchBackend]):
    """What a transform of `ctx.websearch` is given."""

    def update(self, id: str, /, **fields: Unpack[SearchFields]) -> None:
        """Change a backend's function. A missing id changes nothing."""
        self._update(id, fields)


SEARCH_BACKENDS = Domain("websearch", SearchBackend, SearchEditor)
"""The domain behind `ctx.websearch`."""


class WebSearchOperations(Protocol):
    """The operations of `ctx.websearch`."""

    @remote
    def search(
        self, query: str, *, limit: int = 8, backend: str | None = None
    ) -> Effect[builtins.list[SearchResult], SearchError, Never]:
        """Ask `backend`, or else the default, or else the last one added."""


class WebSearch(Reader[SearchBackend], WebSearchOperations):
    """`here.websearch`: searching the web, and the backends that do it."""

    name = "websearch"
    domain = SEARCH_BACKENDS


class PluginWebSearch(WebSearch, Transformer[SearchEditor]):
    """`ctx.websearch`: searching the web, and adding and changing the backends that do it."""
