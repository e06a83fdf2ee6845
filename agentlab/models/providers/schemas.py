"""JSON schemas in the forms that providers accept. Replies and arguments are checked against the originals."""

import copy
import json
from collections.abc import Iterator
from typing import Any

Schema = dict[str, Any]

_NOT_AT_ROOT = ("$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not")
_WITH_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_WITH_SCHEMAS = ("items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "then", "else")
_MOST_REFERENCES = 20  # inside one another; more is a circle
# What OpenAI's strict mode accepts.
_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
    | {"$ref", "$defs", "title", "description", "pattern", "format", "minItems", "maxItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
)
_STRICT_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def for_tool(schema: Schema) -> Schema:
    """OpenAI and Anthropic want a plain object at the root. What that cannot say goes into its description."""
    schema = _with_items(schema)
    if not (rules := {key: schema[key] for key in _NOT_AT_ROOT if key in schema}):
        return schema
    properties, required = _fields(schema, schema, _MOST_REFERENCES)
    plain = {key: part for key, part in schema.items() if key not in (*rules, "required")}
    plain |= {"type": "object", "properties": properties} | ({"required": required} if required else {})
    if rules.keys() != {"$ref"}:
        rule = f"The arguments must also fit this JSON schema: {json.dumps(rules, ensure_ascii=False)}"
        plain["description"] = f"{schema.get('description', '')} {rule}".strip()
    return plain


def for_reply(schema: Schema) -> tuple[Schema, bool]:
    """The schema, and whether it qualifies for OpenAI's strict mode."""
    schema = _with_items(schema)
    strict = schema.get("type") == "object" and all(map(_can_be_strict, _subschemas(schema)))
    for each in _subschemas(schema) if strict else ():
        if each.get("type") == "object":
            each["additionalProperties"] = False
    return schema, strict


def _subschemas(schema: Any) -> Iterator[Any]:
    yield schema
    if not isinstance(schema, dict):
        return
    inner = [part for key in _WITH_NAMED_SCHEMAS for part in (schema.get(key) or {}).values()]
    for key in _WITH_SCHEMAS:
        part = schema.get(key)
        inner += part if isinstance(part, list) else [part] if isinstance(part, dict) else []
    for each in inner:
        yield from _subschemas(each)


def _with_items(schema: Schema) -> Schema:
    """A copy in which every array has one schema for its items, as OpenAI and Gemini require."""
    schema = copy.deepcopy(schema)
    for each in _subschemas(schema):
        kind = each.get("type") if isinstance(each, dict) else None
        is_array = "array" in kind if isinstance(kind, list) else kind == "array"
        if is_array and not isinstance(items := each.get("items"), dict):
            if isinstance(items, list):  # a tuple, as the older drafts write it
                each["prefixItems"] = items
            each["items"] = _any_of(each.get("prefixItems") or [{}])
    return schema


def _any_of(schemas: list[Any]) -> Any:
    kinds = [each for at, each in enumerate(schemas) if each not in schemas[:at]]
    return {"anyOf": kinds} if len(kinds) > 1 else kinds[0]


def _fields(schema: Any, root: Schema, depth: int) -> tuple[Schema, list[str]]:
    """Every property that the schema or one of its branches names, and those that are needed in any case."""
    if not isinstance(schema, dict) or not depth:
        return {}, []
    parts = [(schema.get("properties") or {}, schema.get("required") or [])]
    parts += [_fields(each, root, depth - 1) for each in (_target(schema, root), *schema.get("allOf", ()))]
    for key in ("anyOf", "oneOf"):
        if branches := [_fields(each, root, depth - 1) for each in schema.get(key, ())]:
            names = dict.fromkeys(name for named, _ in branches for name in named)
            either = {
                name: _any_of([named[name] for named, _ in branches if name in named]) for name in names
            }
            always = [name for name in branches[0][1] if all(name in needed for _, needed in branches)]
            parts.append((either, always))
    properties: Schema = {}
    for named, _ in parts:
        for name, part in named.items():
            earlier = properties.get(name, part)
            properties[name] = (
                part | earlier if isinstance(part, dict) and isinstance(earlier, dict) else part
            )
    return properties, list(dict.fromkeys(name for _, needed in parts for name in needed))


def _target(schema: Schema, root: Schema) -> Any:
    if not str(schema.get("$ref")).startswith("#/"):
        return None
    target: Any = root
    for key in schema["$ref"].split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target


def _can_be_strict(schema: Any) -> bool:
    """Strict mode needs a type for every value, and objects whose fields are all named and required."""
    if not (isinstance(schema, dict) and schema.keys() <= _STRICT_KEYWORDS):
        return False
    if "$ref" in schema:
        return len(schema) == 1
    if schema.get("type") == "object":
        all_required = "properties" in schema and set(schema.get("required", ())) == set(schema["properties"])
        return all_required and schema.get("additionalProperties", False) is False
    if "format" in schema and schema["format"] not in _STRICT_FORMATS:
        return False
    return "type" in schema or "anyOf" in schema
