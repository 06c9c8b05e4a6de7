"""Keeps secrets out of what is shown."""

import re
from collections.abc import Sized
from typing import Any

__all__ = ["SECRET"]

MASK = "***"
"""What stands for a secret."""

DECLARED = "plugscope.declared"
"""A key of a field's `metadata`: the field holds data with a schema, which lacks nothing but its secrets when shown."""


class _Secret:
    """attrs calls a field's `repr` for the text to show. dataclasses and pydantic omit the field if it is false."""

    def __call__(self, value: object) -> str:
        return repr(value) if value is None or (isinstance(value, Sized) and not value) else MASK

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "SECRET"


SECRET: Any = _Secret()
"""The mark of a secret field, in an attrs class, a dataclass or a pydantic model.

```python
token: str = field(repr=SECRET)
```

Python code can read the field. No `repr`, listing or event shows it, and it is left out of a tool's output on the way
to a model, an HTTP or MCP client or the terminal.
"""


def is_secret(field: Any) -> bool:
    """Whether a field of an attrs class, a dataclass or a pydantic model is marked `SECRET`."""
    return isinstance(field.repr, _Secret)


def without_secrets(url: str) -> str:
    """A URL as it may be shown. All up to the last `@` goes, since a password may hold any character."""
    return re.sub(r"(?s)(?<=://).*@|^[^/]*:(?!//).*@", "", url).partition("?")[0]
