"""Every public name is exported and says what it is, and every implementation has its declaration's defaults."""

import ast
import importlib
import inspect
import re
import typing

import pytest

import plugscope_api
from docs.api.definitions import bases, find, members
from plugscope_api import Attached, Context, Location, Plugin, Surface
from tests.support import opened

FOR_USERS = ["plugscope", "plugscope.server", "plugscope.testing", "plugscope_api", "plugscope_runtime"]
FOR_USERS += ["plugscope_runtime.testing"]
FOR_EXTENSIONS = ["plugscope.kernel", "plugscope.store", "plugscope_api.lowlevel", "plugscope_runtime.lowlevel"]


def public(package):
    """Each name that a package exports, and each public member of those, with its class if it has one."""
    for name in importlib.import_module(package).__all__:
        yield name, (definition := find(package, name)), None
        for key, member in members(definition).items():
            if key[0] != "_" or member.doc:
                yield f"{name}.{key}", member, definition


def is_field(member, cls):
    return cls is not None and isinstance(member.node, ast.Assign | ast.AnnAssign)


def speaks_for_itself(field, cls):
    """Whether it is an id, is named after its class, or stands for something that is described elsewhere."""
    kind = ast.unparse(getattr(field.node, "annotation", None) or ast.Name(""))
    return (
        re.fullmatch(r"(\w+_)?id", field.name)
        or (find(field.module, kind) and kind.lower() == field.name.replace("_", ""))
        or (cls.name.endswith("Fields") and typing.is_typeddict(cls.value))
        or field.attached
        or (issubclass(cls.value, Surface) and field.name == "domain")
        or is_described_above(field.name, cls)
    )


def is_described_above(name, cls):
    return any(getattr(members(base).get(name), "doc", "") or is_described_above(name, base) for base in bases(cls))


@pytest.mark.parametrize("package", FOR_USERS + FOR_EXTENSIONS)
def test_every_public_name_has_a_docstring(package):
    assert [name for name, each, cls in public(package) if not each.doc and not is_field(each, cls)] == []


@pytest.mark.parametrize("package", FOR_USERS)
def test_every_field_has_a_docstring_unless_it_speaks_for_itself(package):
    fields = [(name, each, cls) for name, each, cls in public(package) if is_field(each, cls)]
    assert [name for name, each, cls in fields if not each.doc and not speaks_for_itself(each, cls)] == []


@pytest.mark.parametrize("package", FOR_USERS)
def test_an_example_in_a_docstring_is_fenced_and_is_python(package):
    """Indenting one would not do: the formatter takes the indent off an example that ends a docstring."""
    unfenced = []
    for name, each, _ in public(package):
        pieces = re.split(r"(?ms)^```python\n(.*?)^```$", each.doc)
        for example in pieces[1::2]:
            ast.parse(example, name)
        if re.search(r"(?m)^( {4}|@|(await|async|with|class|def) \S+[(: ].*[):]$|\w+ = )", "".join(pieces[::2])):
            unfenced.append(name)
    assert unfenced == []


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
