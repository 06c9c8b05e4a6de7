"""Every public name is exported and says what it is, and every implementation has its declaration's defaults."""

import ast
import importlib
import inspect
import typing
from functools import cache
from itertools import pairwise

import pytest

import plugscope_api
from plugscope_api import Attached, Context, Location, Plugin
from tests.support import ROOT, opened

PACKAGES = ["plugscope", "plugscope.kernel", "plugscope.store", "plugscope.testing", "plugscope_api"]
PACKAGES += ["plugscope_api.lowlevel", "plugscope_runtime", "plugscope_runtime.lowlevel", "plugscope_runtime.testing"]


@cache
def described_constants():
    """The names that are assigned at the top of a module, with a string under them."""
    files = [file for folder in ("core", "plugin_api", "runtime") for file in (ROOT / folder).rglob("*.py")]
    return {
        name.id
        for file in files
        for body in [ast.parse(file.read_text()).body]
        for statement, after in pairwise(body)
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr)
        for name in ast.walk(getattr(statement, "target", None) or statement.targets[0])
        if isinstance(name, ast.Name)
    }


def undescribed(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)) or not value.__module__.startswith("plugscope"):
        return [] if name in described_constants() or name == "__version__" else [name]
    members = vars(value).items() if inspect.isclass(value) else ()
    methods = [(f"{name}.{key}", each) for key, each in members if key[0] != "_" and is_method(each)]
    return [label for label, each in [(name, value), *methods] if not each.__doc__]


def is_method(member):
    return inspect.isfunction(member) or isinstance(member, property | staticmethod | classmethod)


@pytest.mark.parametrize("package", PACKAGES)
def test_every_public_name_has_a_docstring(package):
    module = importlib.import_module(package)
    assert [each for name in module.__all__ for each in undescribed(name, getattr(module, name))] == []


def surfaces():
    attached = [getattr(holder, name) for holder in (Context, Location) for name in dir(holder)]
    return {each.surface for each in attached if isinstance(each, Attached)}


def test_the_classes_behind_a_context_are_exported():
    classes = {base for each in surfaces() for base in each.__mro__ if base.__module__.startswith("plugscope")}
    assert {each.__name__ for each in classes if each.__name__[0] != "_"} <= {*plugscope_api.__all__}


async def test_an_implementation_has_the_defaults_that_its_protocol_declares(tmp_path):
    """A type checker sees that a parameter has a default, but not which."""
    from plugscope.kernel import Values

    def defaults(method):
        return {name: each.default for name, each in inspect.signature(method).parameters.items() if name != "self"}

    contexts = []
    async with opened(tmp_path, Plugin.define("p")(contexts.append)):
        operations = contexts[0]._port._operations
        provided = {key: each.provided[key] for key, each in operations.registry.current.providers.items()}
        serving = {**operations.services, **provided, plugscope_api.StorageOperations: Values}
        protocols = {base for each in surfaces() for base in each.__mro__ if typing.Protocol in base.__bases__}
        pairs = [
            (declared, getattr(serving[protocol], name))
            for protocol in protocols
            for name, declared in vars(protocol).items()
            if inspect.isfunction(declared) and not name.startswith("__")
        ]
    assert len(pairs) > 50
    assert [declared.__qualname__ for declared, real in pairs if defaults(declared) != defaults(real)] == []
