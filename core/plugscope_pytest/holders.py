"""What outlives a test."""

import pytest


def holders_of(item: pytest.Item) -> list[object]:
    """Its fixtures of a wider scope, what `setUpClass` keeps on its class, and the folder that `tmp_path` is in."""
    fixtures = getattr(getattr(item, "_request", None), "_fixture_defs", {}).values()
    values = [each.cached_result[0] for each in fixtures if each.scope != "function" and each.cached_result]
    folder = getattr(getattr(item.config, "_tmp_path_factory", None), "_basetemp", None)
    return [*values, *vars(getattr(item, "cls", None) or object).values(), folder]
