"""Detects modules that stay imported from code that is meant to be unloaded, and would go on serving it."""

import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from .blocks import Block, Thing, note
from .frames import Trail


def survey_modules(block: Block, unloads: Collection[Path]) -> Callable[[], None]:
    places, before = [path.resolve() for path in unloads], {*sys.modules} if unloads else set()

    def look() -> None:
        for name in sorted(sys.modules.keys() - before) if places else ():
            file = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
            if file and Path(file).is_absolute() and any(map(Path(file).resolve().is_relative_to, places)):
                is_imported, forget = partial(sys.modules.__contains__, name), partial(sys.modules.pop, name, None)
                note(Thing("module", f"{name} from {file}", ("module", name), is_imported, forget), ([block], Trail()))

    return look
