"""Domains: sets of frozen records, rebuilt by replaying transforms over an empty base."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, Generic, Literal, NamedTuple, Protocol, get_origin

import attrs
from typing_extensions import TypeVar

__all__ = ["BaseEditor", "Domain", "Editor"]

PLAIN_TRANSFORM = "a transform must be a plain function: do slow work in setup, and let the transform use the result"


class Record(Protocol):
    """A frozen attrs instance with an id."""

    @property
    def id(self) -> str:
        """What tells it from the other records of its domain."""


Rec = TypeVar("Rec", bound=Record)
Other = TypeVar("Other", bound=Record)


class Edit(NamedTuple):
    """One step of a transform. `value` is the record for `add`, and the fields for `update`."""

    verb: Literal["add", "update", "remove", "set_default"]
    id: str
    value: Any = None


class BaseEditor(Generic[Rec]):
    """What a transform is given: a domain's records so far, and the ways to change them.

    It cannot be used once the transform has returned. Each subclass adds a typed `update`.
    """

    def __init__(
        self,
        domain: Domain[Rec, Any],
        records: dict[str, Rec],
        edits: builtins.list[Edit],
        read: Callable[[Domain[Any, Any]], Mapping[str, Any]],
        default: str | None,
    ) -> None:
        self._domain = domain
        self._records: dict[str, Rec] | None = records
        self._edits = edits
        self._read = read
        self._default = default
        self._used_default = False
        self._seen: set[str] | None = set()
        """The ids that it has looked at, or None for all: it may have taken their callbacks."""

    def list(self) -> builtins.list[Rec]:
        """Every record so far, in the order in which they were added."""
        self._seen = None
        return [*self._live().values()]

    def get(self, id: str, /) -> Rec | None:
        """The record with this id, if there is one so far."""
        if self._seen is not None:
            self._seen.add(id)
        return self._live().get(id)

    def add(self, record: Rec, /) -> None:
        """Add a record, in place of any with the same id."""
        if not isinstance(record, self._domain.record):
            expected, given = self._domain.record.__name__, type(record).__name__
            raise TypeError(f"the {self._domain.name} domain holds {expected} records, not {given}")
        self._live()[record.id] = record
        self._edits.append(Edit("add", record.id, record))

    def remove(self, id: str, /) -> None:
        """Remove the record with this id, if there is one."""
        self._live().pop(id, None)
        self._edits.append(Edit("remove", id))

    def set_default(self, id: str, /) -> None:
        """Name the record to use when a caller names none."""
        self._live()
        self._default, self._used_default = id, True
        self._edits.append(Edit("set_default", id))

    def default(self) -> str | None:
        """The id that was last given to `set_default`, by this transform or an earlier one. It may name no record."""
        self._live()
        self._used_default = True
        return self._default

    def read(self, domain: Domain[Other, Any], /) -> Mapping[str, Other]:
        """Another domain's finished records. This one is replayed whenever that one changes."""
        self._live()
        return self._read(domain)

    def _update(self, id: str, fields: Mapping[str, Any]) -> None:
        records, domain = self._live(), self._domain
        known = [field.alias for field in attrs.fields(domain.record) if field.init and field.name != "id"]  # type: ignore[arg-type]
        for name in fields:
            if name not in known:
                raise TypeError(f"{domain.record.__name__} has no field {name!r}.{suggest(name, known)}")
        record: Any = records.get(id)
        if record is None:
            if domain.create is None:
                return
            record = domain.create(id)
        record = attrs.evolve(record, **fields)
        if record.id != id:
            self.remove(id)
            self.add(record)
        else:
            records[id] = record
            self._edits.append(Edit("update", id, fields))

    def _live(self) -> dict[str, Rec]:
        if self._records is None:
            raise RuntimeError(
                f"this {self._domain.name} editor was used after its transform returned. Keep your data outside the "
                "transform, and call `reload()` on the domain when it changes."
            )
        return self._records


class Editor(BaseEditor[Rec]):
    """The editor of a Domain that names no other. The type checker does not see the fields of its `update`."""

    def update(self, id: str, /, **fields: Any) -> None:
        """Change some fields of a record. A missing id changes nothing, unless the domain can `create` it."""
        self._update(id, fields)


Ed = TypeVar("Ed", default=Editor[Rec])


@attrs.frozen(eq=False)
class Domain(Generic[Rec, Ed]):
    """A kind of record that plugins supply, by transforms. A record is a frozen attrs instance with an `id`.

    ```python
    PAGES = Domain("page", Page)
    await ctx.domain(PAGES).transform(lambda pages: pages.add(Page("index")))   # in a plugin
    await here.domain(PAGES).list()                                             # in the application
    ```
    """

    name: str
    """What status, events and `explain` call it."""
    record: type[Rec]
    """The class of its records."""
    editor: type[Ed] = Editor  # type: ignore[assignment]
    """The class of what its transforms are given."""
    create: Callable[[str], Rec] | None = None
    """Makes the record that an `update` of a missing id starts from."""
    guarded: bool = False
    """Whether it decides what is permitted, which matters when a serving plugin's transform raises.

    A guarded domain then keeps its whole last good value, and a plugin that would change it meanwhile fails to start.
    Any other goes on changing, with the last good edits of that transform in its place.
    """


def is_callback(value: Any) -> bool:
    """Whether a field's value is code to run. A schema such as `Order` or `list[str]` can be called too, but is not."""
    return callable(value) and not isinstance(value, type) and get_origin(value) is None


def suggest(name: str, known: builtins.list[str]) -> str:
    """A sentence, with its leading space, that says what `name` could have been."""
    close = get_close_matches(name, known, n=1)
    if close:
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(known[:20])}." if known else ""
