"""Logging. A library configures nothing global, and writes nothing to its application's stdout."""

from __future__ import annotations

import logging
import traceback
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger


def logger(**fields: object) -> FilteringBoundLogger:
    """A bound logger: through the application's structlog set-up if it has one, else to `logging`'s "plugscope"."""
    import structlog

    if structlog.is_configured():
        return cast("FilteringBoundLogger", structlog.get_logger("plugscope").bind(**fields))
    log = structlog.wrap_logger(
        logging.getLogger("plugscope"),
        wrapper_class=structlog.stdlib.BoundLogger,
        processors=[
            structlog.stdlib.filter_by_level,
            structlog.processors.format_exc_info,
            _render,
        ],
    )
    return cast("FilteringBoundLogger", log.bind(**fields))


def _render(logger: object, level: str, entry: EventDict) -> tuple[tuple[str], dict[str, Any]]:
    """One line, and under it any traceback. A handler finds the parts in the record's `fields`."""
    line = " ".join(f"{name}={entry[name]!r}" for name in {"event": None, **entry} if name != "exception")
    return (f"{line}\n{entry.get('exception', '')}".rstrip(),), {"extra": {"fields": entry}}


def trace(error: BaseException) -> str:
    """For a log's `exception=`. With `exc_info=`, some renderers print local variables, and those hold secrets."""
    return "".join(traceback.format_exception(error))
