"""Arguments as models write them, brought into the form that a tool's JSON schema asks for.

Only the spelling changes. What could mean two things stays as it is, to be refused by validation.
"""

import ast
import json
import warnings
from typing import Any

from agentlab.reading.replies import unfenced

Schema = dict[str, Any]

_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}
_WRAPPERS = ("arguments", "parameters", "args", "kwargs", "properties")
_MOST_REFERENCES = 20  # in a row; more is a circle


def python_expression(text: str) -> ast.expr:
    with warnings.catch_warnings(action="ignore"):  # about escapes, in code that is not the user's
        return ast.parse(text, mode="eval").body


def literal(text: str) -> Any:
    """The value that the text spells in JSON or in Python, or else the text itself."""
    try:
        try:
            return json.loads(text, strict=False)
        except ValueError:
            value = ast.literal_eval(python_expression(text.strip()))
            if isinstance(value, tuple) and not text.lstrip().startswith("("):  # "1,000" is no pair
                return text
            return json.loads(json.dumps(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def parsed_arguments(given: dict[str, Any] | str) -> Any:
    """A dict, unless the text holds none."""
    if not isinstance(given, str):
        return given
    value = literal(unfenced(given) or "{}")
    if isinstance(value, str):  # encoded twice
        value = literal(value)
    return {} if value is None else value if isinstance(value, dict) else given


def loosened(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    if len(arguments) == 1 and schema.get("properties"):
        ((name, inner),) = arguments.items()
        if name in _WRAPPERS and name not in schema["properties"] and isinstance(inner, dict):
            arguments = inner
    fitted: dict[str, Any] = _fitted(arguments, schema, schema)
    return fitted


def _fitted(value: Any, schema: Any, root: Schema) -> Any:
    options = _options(schema, root)
    if not _admitting(options, value):
        # A float is not turned into text, since 1.10 has lost its zero by now.
        respelled = literal(value) if isinstance(value, str) else str(value) if type(value) is int else value
        if respelled is None or _admitting(options, respelled):
            value = respelled
    matching = _admitting(options, value)
    if len(matching) != 1:
        return value
    (schema,) = matching
    if isinstance(value, dict):
        return _fitted_object(value, schema, root)
    if isinstance(value, list):
        first = schema.get("prefixItems", ())
        return [
            _fitted(item, first[at] if at < len(first) else schema.get("items"), root)
            for at, item in enumerate(value)
        ]
    if isinstance(value, str):
        alike = [each for each in schema.get("enum", ()) if str(each).casefold() == value.casefold()]
        return alike[0] if len(alike) == 1 else value
    return value


def _fitted_object(given: dict[str, Any], schema: Schema, root: Schema) -> dict[str, Any]:
    fitted = {}
    for name, value in given.items():
        part = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        value = _fitted(value, part, root)
        blank = value in (None, "") and not _admitting(_options(part, root), value)
        if not blank or name in schema.get("required", ()):  # a blank stands for "left out"
            fitted[name] = value
    return fitted


def _options(schema: Any, root: Schema, depth: int = 0) -> list[Schema]:
    """The alternatives that a schema allows, with its references followed."""
    if not isinstance(schema, dict) or depth > _MOST_REFERENCES:
        return [{}]
    if "$ref" in schema:
        target: Any = root
        for key in str(schema["$ref"]).split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return _options(target, root, depth + 1)
    alternatives = () if "type" in schema else schema.get("anyOf") or schema.get("oneOf") or ()
    return [option for each in alternatives for option in _options(each, root, depth + 1)] or [schema]


def _admitting(options: list[Schema], value: Any) -> list[Schema]:
    kinds = _TYPES.get(type(value), set())
    return [
        option
        for option in options
        if (wanted := option.get("type")) is None
        or kinds.intersection([wanted] if isinstance(wanted, str) else wanted)
    ]
