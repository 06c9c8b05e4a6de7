"""A tool's JSON Schemas as a Python signature."""

from __future__ import annotations

from collections.abc import Mapping
from keyword import iskeyword
from typing import Any

from plugscope_api import ToolSpec

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_CONSTRAINTS = (
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern",
    "format", "minItems", "maxItems", "uniqueItems",
)  # fmt: skip
_MAX_TYPES = 300  # references can make a small schema stand for a vast one
_MAX_DEPTH = 12


def signature(name: str, spec: ToolSpec, output: Mapping[str, Any] | None) -> str:
    returns = "str" if output is None else _Types(output).of(output)
    body = repr(spec.description.strip()) if spec.description.strip() else "..."
    return f"async def {name}({_Types(spec.input).parameters()}) -> {returns}: {body}"


class _Types:
    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._left = _MAX_TYPES
        self._within: list[Any] = []

    def parameters(self) -> str:
        root = self._root
        properties, required = root.get("properties") or {}, root.get("required", ())
        if not properties and {"$ref", "allOf", "anyOf", "oneOf"} & root.keys():
            return f"input: {self.of(root)}, /"
        self._within.append(root)
        odd = {name: schema for name, schema in properties.items() if not name.isidentifier() or iskeyword(name)}
        parameters = [
            f"{name}: {self.of(schema)}" + ("" if name in required else f" = {_default(schema)}")
            for name, schema in properties.items()
            if name not in odd
        ]
        if parameters:
            parameters.insert(0, "*")
        if odd:
            parameters.append(f"**more: Unpack[{self._record({'properties': odd, 'required': required})}]")
        elif more := root.get("additionalProperties", "properties" not in root):
            parameters.append(f"**more: {self.of(more)}")
        return ", ".join(parameters)

    def of(self, schema: Any) -> str:
        """What Python's types cannot say goes in an annotation."""
        self._left -= 1
        if not isinstance(schema, Mapping) or self._left < 0 or len(self._within) > _MAX_DEPTH:
            return "Any"
        if any(schema is outer for outer in self._within):
            return "dict"
        self._within.append(schema)
        bare = self._bare(schema)
        self._within.pop()
        notes = [schema.get("description"), *(f"{key} {schema[key]}" for key in _CONSTRAINTS if key in schema)]
        note = "; ".join(str(each) for each in notes if each)
        return f"Annotated[{bare}, {note!r}]" if note else bare

    def _bare(self, schema: Mapping[str, Any]) -> str:
        if "$ref" in schema:
            return self.of(self._resolve(schema["$ref"]))
        if "const" in schema or "enum" in schema:
            return f"Literal[{', '.join(map(repr, schema.get('enum') or [schema.get('const')]))}]"
        if "properties" not in schema:
            if options := schema.get("anyOf") or schema.get("oneOf"):
                return " | ".join(dict.fromkeys(map(self.of, options)))
            if len(parts := schema.get("allOf", ())) == 1:
                return self.of(parts[0])
        kinds = schema.get("type", "object" if "properties" in schema else "")
        return " | ".join(self._kind(kind, schema) for kind in (kinds if isinstance(kinds, list) else [kinds]))

    def _kind(self, kind: str, schema: Mapping[str, Any]) -> str:
        if kind == "array":
            if items := schema.get("prefixItems"):
                return f"tuple[{', '.join(map(self.of, items))}]"
            return f"list[{self.of(schema.get('items'))}]"
        if kind == "object":
            if schema.get("properties"):
                return self._record(schema)
            return f"dict[str, {self.of(schema.get('additionalProperties'))}]"
        return _SCALARS.get(kind, "Any")

    def _record(self, schema: Mapping[str, Any]) -> str:
        required = set(schema.get("required", ()))
        fields = (
            f"{name!r}: " + (self.of(field) if name in required else f"NotRequired[{self.of(field)}]")
            for name, field in schema["properties"].items()
        )
        return f"TypedDict[{{{', '.join(fields)}}}]"

    def _resolve(self, reference: str) -> Any:
        target: Any = self._root if reference == "#" or reference.startswith("#/") else None
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, Mapping) else None
        return target


def _default(schema: Any) -> str:
    return repr(schema["default"]) if isinstance(schema, Mapping) and "default" in schema else "..."
