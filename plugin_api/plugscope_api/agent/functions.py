"""Reads a Tool's fields off a function: its signature, its annotations and its docstring."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from operator import or_
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import attrs

from plugscope_runtime import Effect, Gen
from plugscope_runtime.lowlevel import has_plain_yield, name_of

from .message import File, Image
from .tool_call import ToolCall, ToolResult

_EMPTY = inspect.Parameter.empty
_VISIBLE = "Define or import that at the top of the module, outside TYPE_CHECKING"
_VALUE_AT: dict[object, int] = {Gen: 0, Effect: 0, Awaitable: 0, ToolResult: 0, Generator: 2, Coroutine: 2}
"""The types that wrap a function's output, and which of their arguments it is."""
_ARGUMENTS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):\n(?:[ \t].*\n|\n)*"  # Google
    r"|^Parameters\n-+\n(?:(?!.+\n-+\n).*\n)*"  # NumPy
    r"|^:(?:param|parameter|arg|argument|key|keyword|type) .*\n(?:[ \t].*\n)*",  # Sphinx
    re.MULTILINE,
)


def fields_of(fn: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for a Tool that calls `fn`. What is `given` is not worked out."""
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"Tool.of takes a function or a method, and not {type(fn).__name__!r}")
    function = _Function(fn)
    if inspect.isasyncgenfunction(function.source) or has_plain_yield(function.source):
        raise function.error("it has a plain `yield`. Return one result, and tell of progress by `call.progress`")
    name = given.get("name") or function.name()
    description, described = function.documentation()
    kinds = {each.name: function.kind(each, needed="input" not in given) for each in function.parameters}
    injected = {name for name, kind in kinds.items() if ToolCall in _members(kind)}
    arguments = [(each, kinds[each.name]) for each in function.parameters if each.name not in injected]
    return {
        "name": name,
        "description": description,
        "input": None if "input" in given else _input(function, arguments, described),
        "output": None if "output" in given else function.output(),
        "execute": _caller(fn, function.parameters, injected),
        **given,
    }


class _Function:
    """A callable, and the `source` under its decorators, which has its docstring and the names that it can see."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn
        self.source: Any = inspect.unwrap(fn)
        fixed: set[str] = set()  # what a partial binds is the program's choice, and never the model's
        while isinstance(self.source, partial):
            fixed |= self.source.keywords.keys()
            self.source = inspect.unwrap(self.source.func)
        self._named = self.source
        if not inspect.isroutine(self.source):
            self._named, self.source = type(self.source), inspect.unwrap(self.source.__call__)
        try:
            self._signature = inspect.signature(fn)
        except NameError as error:
            raise self.error(f"{error}. {_VISIBLE}") from None
        except ValueError as error:
            raise self.error(f"{error}. Call it from a function of your own") from None
        self.parameters = [each for each in self._signature.parameters.values() if each.name not in fixed]

    def error(self, why: str) -> TypeError:
        return TypeError(f"Tool.of cannot describe {name_of(self._fn)}: {why}")

    def name(self) -> str:
        if (name := str(self._named.__name__)) == "<lambda>":
            raise self.error("a lambda has no name, so give `name=`")
        return name

    def documentation(self) -> tuple[str, dict[str, str]]:
        """The docstring without its list of arguments, and what that says of each."""
        import docstring_parser

        text = inspect.getdoc(self._named) or inspect.cleandoc(self.source.__doc__ or "")
        described = {
            name.strip(): each.description
            for each in docstring_parser.parse(text).params
            for name in each.arg_name.split(",")  # NumPy's `x, y : int`
            if each.description
        }
        # The parser's own description would lack all that follows the list, which the model needs as much.
        return (_ARGUMENTS.sub("", f"{text}\n") if described else text).strip(), described

    def kind(self, parameter: inspect.Parameter, *, needed: bool) -> Any:
        """A parameter's type."""
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self.error(f"a model cannot fill in `{parameter}`. Name each argument, or take a list or a dict")
        if parameter.annotation is not _EMPTY:
            return self._resolve(parameter.annotation, f"`{name}`")
        if name in ("self", "cls"):
            raise self.error("it is not bound. Take the method from an instance")
        if needed:
            example = "ToolCall" if name == "call" else "str"
            raise self.error(f"`{name}` has no type. Annotate it, as in `{name}: {example}`")
        return Any

    def output(self) -> Any:
        """The type of the data that it gives, if it gives any."""
        if (returned := self._signature.return_annotation) is _EMPTY:
            return {}
        found = [*_outputs(self._resolve(returned, "its result"))]
        return {} if Any in found else reduce(or_, found) if found else None

    def _resolve(self, annotation: Any, what: str) -> Any:
        names = {each.__name__: each for each in getattr(self.source, "__type_params__", ())}
        cells = getattr(self.source, "__closure__", None) or ()
        for name, cell in zip(self.source.__code__.co_freevars if cells else (), cells, strict=True):
            with suppress(ValueError):  # it has yet to be assigned
                names[name] = cell.cell_contents
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, getattr(self.source, "__globals__", {}), names, include_extras=True)["it"]
        except NameError as error:
            raise self.error(f"in the type of {what}, {error}. {_VISIBLE}") from None


def _members(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _outputs(kind: Any) -> Iterator[Any]:
    for member in _members(kind):
        if (at := _VALUE_AT.get(get_origin(member))) is not None:
            inner = get_args(member)[at] or NoneType
            yield from () if get_origin(member) is ToolResult and inner is NoneType else _outputs(inner)
        elif member not in (ToolResult, Image, File):
            yield member


def _input(function: _Function, arguments: list[tuple[inspect.Parameter, Any]], described: dict[str, str]) -> Any:
    """A class with a field for each argument."""
    if private := [each.name for each, _ in arguments if each.name.startswith("_")]:
        raise function.error(f"`{private[0]}` is private. Rename it, or bind it with `functools.partial`")
    libraries = {*_marked_by([part for each, kind in arguments for part in (kind, each.default)], set())}
    if libraries & {"pydantic", "annotated_types"}:  # only pydantic enforces those, and it enforces no others
        if "msgspec" in libraries:
            raise function.error("it has constraints from both msgspec and pydantic. Use the one or the other")
        return _model(arguments, described)

    import msgspec

    fields = {}
    for each, kind in arguments:
        if text := _description(kind, described.get(each.name)):
            kind = Annotated[kind, msgspec.Meta(description=text)]
        default = attrs.NOTHING if each.default is _EMPTY else each.default
        try:
            msgspec.to_builtins(None if default is attrs.NOTHING else default)
        except TypeError:  # then the schema does not show it
            default = attrs.Factory(partial(_same, default))
        fields[each.name] = attrs.field(default=default, type=kind)
    return attrs.make_class("Input", fields, frozen=True, kw_only=True)


def _model(arguments: list[tuple[inspect.Parameter, Any]], described: dict[str, str]) -> Any:
    from pydantic import Field, create_model

    fields: dict[str, Any] = {}
    for each, kind in arguments:
        if text := _description(kind, described.get(each.name)):
            kind = Annotated[kind, Field(description=text)]
        fields[each.name] = (kind, ... if each.default is _EMPTY else each.default)
    return create_model("Input", **fields)


def _marked_by(parts: Iterable[Any], seen: set[int]) -> Iterator[str]:
    """The library of each constraint in these types, at any depth."""
    for part in parts:
        if not isinstance(part, type) and id(part) not in seen:
            yield type(part).__module__.partition(".")[0]
            if hasattr(part, "__value__"):  # a `type` statement, which may refer to itself
                seen.add(id(part))
                yield from _marked_by([part.__value__], seen)
            yield from _marked_by(get_args(part), seen)


def _description(kind: Any, documented: str | None) -> str | None:
    """What has yet to be said of an argument. Its annotation comes before the docstring."""
    marks = get_args(kind)[1:] if get_origin(kind) is Annotated else ()
    if any(getattr(mark, "description", None) for mark in marks):
        return None
    return next((mark for mark in marks if isinstance(mark, str)), documented)


def _same(value: object) -> object:
    return value


def _caller(fn: Callable[..., Any], parameters: list[inspect.Parameter], injected: set[str]) -> Callable[..., Any]:
    names = [each.name for each in parameters if each.name not in injected]
    positional = [each for each in parameters if each.kind is each.POSITIONAL_ONLY]

    def execute(input: Any, call: ToolCall) -> Any:
        given = {**input} if type(input) is dict else {name: getattr(input, name) for name in names}
        given |= dict.fromkeys(injected, call)
        return fn(*[given.pop(each.name, each.default) for each in positional], **given)

    vars(execute)["__wrapped__"] = fn  # which says whether it blocks, and where it was written
    return execute
