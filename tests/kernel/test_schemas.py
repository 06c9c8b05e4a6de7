"""Checked data is built by constructors, with its defaults, and shown without its secrets."""

import dataclasses
import enum
import gc
import json
import subprocess
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Final, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID

import attrs
import jsonschema
import msgspec
import pydantic
import pytest

from plugscope.kernel import Mismatch, Schema, to_data, to_wire
from plugscope_api import SECRET, Tool, ToolResult
from tests.support import giving, opened

T = TypeVar("T")


@attrs.frozen
class User:
    name: str
    admin: bool = attrs.field(init=False, default=False)
    initial: str = attrs.field(init=False)

    def __attrs_post_init__(self):
        object.__setattr__(self, "initial", self.name[0])


@dataclasses.dataclass
class DataUser:
    name: str
    admin: bool = dataclasses.field(init=False, default=False)


class Team(pydantic.BaseModel):
    lead: DataUser


@dataclasses.dataclass
class Box(Generic[T]):
    held: T


class Keyed(TypedDict):
    user: DataUser


class Pair(NamedTuple):
    user: DataUser
    number: int


class Colour(enum.Enum):
    RED = "red"


def holding(kind):
    return dataclasses.make_dataclass("Holder", [("value", kind)])


ANN = {"name": "ann", "admin": True}


@pytest.mark.parametrize(
    ("kind", "data", "expected"),
    [
        (User, ANN, User("ann")),
        (DataUser, ANN, DataUser("ann")),
        (list[User], [ANN], [User("ann")]),
        (Sequence[User], [ANN], [User("ann")]),
        (tuple[User, int], [ANN, 1], (User("ann"), 1)),
        (frozenset[User], [ANN], frozenset([User("ann")])),
        (Mapping[int, User], {"1": ANN}, {1: User("ann")}),
        (User | None, ANN, User("ann")),
        (User | None, None, None),
        (User | list[User] | str, [ANN], [User("ann")]),
        (User | list[int] | date, "2020-01-02", date(2020, 1, 2)),
        (Annotated[User, msgspec.Meta(description="who")] | None, ANN, User("ann")),
        (NewType("Lead", User), ANN, User("ann")),
        (Box[DataUser], {"held": ANN}, Box(DataUser("ann"))),
        (Box[date], {"held": "2020-01-02"}, Box(date(2020, 1, 2))),
        (Box, {"held": 1}, Box(1)),
        (Collection[User], [ANN], [User("ann")]),
        (Final[User], ANN, User("ann")),
        (Keyed, {"user": ANN}, {"user": DataUser("ann")}),
        (Pair, [ANN, 1], Pair(DataUser("ann"), 1)),
    ],
)
def test_constructors_run_at_any_depth_and_an_input_sets_only_what_they_take(kind, data, expected):
    schema = Schema(holding(kind))
    assert schema.load({"value": data}).value == expected
    assert "admin" not in json.dumps(schema.json)


def test_a_dataclass_in_a_pydantic_model_too():
    assert Schema(Team).load({"lead": ANN}).lead == DataUser("ann")
    assert "admin" not in json.dumps(Schema(Team).json)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (datetime, datetime(2020, 1, 2, tzinfo=UTC)),
        (timedelta, timedelta(days=1)),
        (UUID, UUID(int=1)),
        (Decimal, Decimal("1.10")),
        (bytes, b"\0\xff"),
        (Path, Path("a/b")),
        (Colour, Colour.RED),
        (Literal["a", 1], 1),
        (int | str, "1"),
        (str | list[str], ["a"]),
        (dict[int, set[int]], {1: {2}}),
        (dict[UUID, DataUser], {UUID(int=1): DataUser("ann")}),
        (None, None),
        (float | None, 1.0),
        (Any, {"a": [None]}),
    ],
)
def test_other_values_come_back_as_they_went(kind, value):
    holder = holding(kind)
    loaded = Schema(holder).load(to_data(holder(value))).value
    assert (loaded, type(loaded)) == (value, type(value))


def test_a_refusal_by_a_constructor_names_the_place():
    with pytest.raises(Mismatch, match=r"RFC3339.*\$\.value\[1\]\.held"):
        Schema(holding(list[Box[date]])).load({"value": [{"held": "2020-01-02"}, {"held": "soon"}]})


def test_a_json_schemas_defaults_are_filled_in_wherever_they_apply():
    def shape(name, **properties):
        return {"type": "object", "properties": {"kind": {"const": name}, **properties}}

    schema = Schema(
        {
            "type": "object",
            "properties": {
                "tags": {"type": "array", "default": []},
                "default": {"type": "integer", "default": 1},
                "unfit": {"type": "string", "default": None},
                "a/b": {"items": {"oneOf": [{"$ref": "#/$defs/circle"}, shape("square", side={"default": 2})]}},
            },
            "$defs": {"circle": shape("circle", radius={"default": 3})},
        }
    )
    given = {"default": 0, "a/b": [{"kind": "circle"}, {"kind": "square"}]}
    filled = schema.load(given)
    assert filled == {"tags": [], "default": 0, "a/b": [{"kind": "circle", "radius": 3}, {"kind": "square", "side": 2}]}
    filled["tags"].append("changed")
    assert (schema.load({}), "tags" in given) == ({"tags": [], "default": 1}, False)


async def test_an_output_is_shown_with_what_was_computed_and_without_its_secrets(tmp_path):
    @attrs.frozen
    class Login:
        user: User
        token: str = attrs.field(repr=SECRET)

    async def echo(input, call):
        return ToolResult(output=input)

    tool, login = Tool(name="echo", input=Login, output=Login, execute=echo), Login(User("ann"), "hunter2")
    async with opened(tmp_path, giving(tool)) as (_, here):
        result = await here.tool.call("echo", login)
    shown = {"user": {"name": "ann", "admin": False, "initial": "a"}}
    assert (result.output, json.loads(result.content), to_wire(result)["output"]) == (login, shown, shown)
    jsonschema.validate(shown, to_wire(tool)["output"])
    assert to_wire(tool)["input"]["required"] == ["user", "token"]


def test_a_class_is_not_kept_once_its_schema_has_gone():
    kind = holding(int)
    to_wire(Schema(kind).load({"value": 1}))
    kept = weakref.ref(kind)
    del kind
    gc.collect()
    assert kept() is None


def test_importing_the_schemas_and_the_wire_imports_none_of_their_libraries():
    program = """
import sys, types
for name, path in (("plugscope", sys.argv[1]), ("plugscope.kernel", sys.argv[1] + "/kernel")):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [path]
import plugscope.kernel.wire
print({"cattrs", "msgspec", "jsonschema", "jsonschema_rs"} & {*sys.modules})
"""
    folder = Path(sys.modules["plugscope"].__file__).parent
    assert subprocess.check_output([sys.executable, "-c", program, folder], text=True) == "set()\n"


@pytest.mark.parametrize(
    "schema", [{"properties": {"a": {"pattern": "^(a+)+$"}}}, {"patternProperties": {"^(a+)+$": {}}}]
)
def test_a_refusal_is_explained_without_backtracking(schema):
    text = "a" * 200 + "!"
    with pytest.raises(Mismatch, match=r"^\$(\.a)?: must satisfy (pattern|additionalProperties)"):
        Schema({**schema, "additionalProperties": False}).check({"a": text} if "properties" in schema else {text: 1})
