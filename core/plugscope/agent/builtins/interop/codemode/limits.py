"""What a script may use."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from plugscope_api.lowlevel import suggest


class Limits(NamedTuple):
    """The plugin's options."""

    tokens: float = 4000
    """For the signatures in the description of `execute`."""
    cpu_seconds: float = 10
    seconds: float = 600
    """For the whole script, with its calls and the questions that they ask."""
    memory_bytes: float = 64 << 20
    calls: float = 200
    output_bytes: float = 1 << 20
    """For what it prints, and again for its value."""

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Checked by hand, since an `options=` class would have its schema compiled at every start."""
        for name, value in options.items():
            if name not in cls._fields:
                raise ValueError(f"it has no option {name!r}.{suggest(name, [*cls._fields])}")
            if type(value) not in (int, float) or not 0 < value < 1 << 40:
                raise ValueError(f"its option {name!r} must be a positive number")
        return cls(**options)
