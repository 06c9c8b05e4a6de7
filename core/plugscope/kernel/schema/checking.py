"""Schema: what is shown is what is enforced."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .codec import Mismatch, encode, path_of, to_data

if TYPE_CHECKING:
    from jsonschema import ValidationError

_FAULTS_SHOWN = 5


class Schema:
    """A compiled attrs class, dataclass, pydantic model, other type, or JSON Schema mapping.

    `json` is the JSON Schema to show whoever writes such data, and `output_json` whoever reads it. They differ where a
    class has a field that its constructor does not take, or a secret.
    """

    __slots__ = ("__weakref__", "_builders", "_enforced", "_validator", "json", "output_json", "spec")

    def __init__(self, spec: Any) -> None:
        import jsonschema_rs

        from .classes import describe, for_input, for_output

        self.spec = spec
        self._builders: dict[bool, Callable[[Any], Any]] = {}
        self._enforced: dict[str, Any] = to_data(spec) if isinstance(spec, Mapping) else describe(spec)
        self.json = self._enforced if isinstance(spec, Mapping) else for_input(self._enforced)
        self.output_json = self._enforced if isinstance(spec, Mapping) else for_output(self._enforced)
        try:
            self._validator = jsonschema_rs.validator_for(self._enforced, offline=True)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None

    def accepts(self, data: Any) -> bool:
        """Whether JSON data matches."""
        return self._validator.is_valid(data)

    def check(self, data: Any) -> None:
        """Raise Mismatch unless JSON data matches."""
        if not self._validator.is_valid(data):
            raise Mismatch(self._explain(data))

    def load(self, data: Any, *, output: bool = False) -> Any:
        """Check JSON data, and give it to the class's constructor; or, with no class, fill in its defaults.

        Only an `output`, which the class's own plugin made, can set a field that the constructor does not take.
        """
        self.check(data)
        if output not in self._builders:
            self._builders[output] = self._builder(output)
        return self._builders[output](data)

    def _builder(self, output: bool) -> Callable[[Any], Any]:
        if isinstance(self.spec, Mapping):
            from .defaults import filler

            return filler(self.json)
        from .structuring import builder

        return builder(self.spec, output=output)

    def _explain(self, data: Any) -> str:
        import jsonschema
        import referencing

        # Python's regular expressions can take for ever, so patterns are left to the validator that gave the verdict.
        schema = _without_patterns(self._enforced)
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        faults = kind(schema, registry=referencing.Registry()).iter_errors(data)
        try:
            said = [_say(jsonschema.exceptions.best_match([fault])) for fault in islice(faults, _FAULTS_SHOWN)]
        except Exception:  # it is the stricter of the two about the form of a schema
            said = []
        for fault in () if said else islice(self._validator.iter_errors(data), _FAULTS_SHOWN):
            pattern, keyword = getattr(fault.kind, "pattern", None), ["the schema", *fault.schema_path][-1]
            rule = f"pattern {encode(pattern).decode()[:300]}" if pattern else keyword
            said.append(f"{path_of(fault.instance_path)}: must satisfy {rule}")
        return "; ".join(said)


def _without_patterns(schema: Any) -> Any:
    """The schema without its regular expressions, and without the keywords that depend on them."""
    if isinstance(schema, list):
        return [*map(_without_patterns, schema)]
    if not isinstance(schema, dict):
        return schema
    dropped = {"pattern"} if isinstance(schema.get("pattern"), str) else set()
    if "patternProperties" in schema:
        dropped |= {"patternProperties", "additionalProperties", "unevaluatedProperties"}
    return {key: _without_patterns(value) for key, value in schema.items() if key not in dropped}


def _say(fault: ValidationError) -> str:
    where = path_of(fault.absolute_path)
    if fault.validator in ("required", "additionalProperties", "dependentRequired", "unevaluatedProperties"):
        return f"{where}: {fault.message[:300]}"
    return f"{where}: must satisfy {fault.validator} {encode(fault.validator_value).decode()[:300]}"


class Schemas:
    """A cache that compiles each schema once, and holds it only while something else does."""

    def __init__(self) -> None:
        self._compiled: WeakValueDictionary[object, Schema] = WeakValueDictionary()

    def __getitem__(self, spec: Any) -> Schema:
        key = encode(spec) if isinstance(spec, Mapping) else id(spec)
        schema = self._compiled.get(key)
        if schema is None:
            schema = self._compiled[key] = Schema(spec)
        return schema
