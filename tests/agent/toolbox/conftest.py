from contextlib import asynccontextmanager

import pytest

from tests.support import opened


@pytest.fixture
def project(tmp_path):
    """Beside it, `tmp_path` has room for what lies outside."""
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def tools(project):
    """Opens the project with rules such as "allow shell git *", and gives its `tool` surface."""

    @asynccontextmanager
    async def tools(*rules, plugins=(), config=None, **options):
        permissions = [dict(zip(("effect", "action", "resource"), rule.split(" ", 2), strict=True)) for rule in rules]
        async with opened(project, *plugins, config={"permissions": permissions, **(config or {})}, **options) as both:
            yield both[1].tool

    return tools
