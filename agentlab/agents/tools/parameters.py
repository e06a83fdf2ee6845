"""What a tool takes: its schema for the model, and the check of what the model then gives."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, NamedTuple

from agentlab.agents.tools.arguments import Schema, loosened
from agentlab.reading.typed_output import validation_problems
from agentlab.record.text import clip

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _signature = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _signature = inspect.signature


class Bound(NamedTuple):
    """A call that is ready to be made, and its arguments for whoever approves it."""

    call: Callable[[], Any]
    arguments: dict[str, Any]


class Parameters:
    """Those of a tool that checks its own arguments, such as an MCP server's."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        # OpenAI refuses an object without `properties`, and some servers write null for what is empty.
        given = {key: part for key, part in schema.items() if part is not None}
        self.schema: Schema = with_items({"type": "object", "properties": {}} | given)

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Bound:
        arguments = loosened(arguments, self.schema)
        return Bound(functools.partial(function, **arguments), arguments)


class CheckedParameters(Parameters):
    """Those of `Tool(parameters=...)`."""

    def __init__(self, schema: Any, name: str) -> None:
        import jsonschema

        example = '{"type": "object", "properties": {"city": {"type": "string"}}}'
        if not isinstance(schema, Mapping) or (
            schema and "properties" not in schema and "type" not in schema
        ):
            raise TypeError(f"The parameters of {name} must be a JSON schema, such as {example}.")
        super().__init__(schema)
        if self.schema["type"] != "object":
            raise ValueError(f"The parameters of {name} must describe an object, as {example} does.")
        try:
            jsonschema.validators.validator_for(self.schema).check_schema(self.schema)
        except jsonschema.SchemaError as error:
            raise ValueError(
                f"The parameters of {name} are no valid JSON schema. At {error.json_path}: {error.message}."
            ) from None

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Bound:
        import jsonschema
        import referencing

        bound = super().bind(function, arguments)
        # With a registry of its own, the validator does not download what a `$ref` names.
        validator = jsonschema.validators.validator_for(self.schema)(
            self.schema, registry=referencing.Registry()
        )
        problems = [
            f"{'.'.join(map(str, each.absolute_path)) or 'value'}: {clip(each.message, 300)}"
            for each in validator.iter_errors(bound.arguments)
        ]
        if problems:
            raise ValueError(f"Invalid arguments. {'; '.join(problems)}")
        return bound


class SignatureParameters(Parameters):
    """Those that a Python function's signature and type hints state."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        import pydantic

        inner, bound = without_partials(function)
        self._parameters = [
            parameter
            for parameter in _signature(function).parameters.values()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            and parameter.name not in bound
        ]
        try:
            hints = _type_hints(inner, [each.name for each in self._parameters])
            # Aliased, because pydantic keeps names such as "json" and "schema" for itself.
            fields: dict[str, Any] = {
                f"field_{position}": (
                    Annotated[hints.get(each.name, Any), pydantic.Field(alias=each.name)],
                    ... if each.default is each.empty else each.default,
                )
                for position, each in enumerate(self._parameters)
            }
            self._model = pydantic.create_model(
                name, __config__=pydantic.ConfigDict(extra="forbid"), **fields
            )
            self.schema = with_items(self._model.model_json_schema())
        except (NameError, pydantic.PydanticUserError) as error:
            raise TypeError(
                f"The tool {name} has a parameter type that a model cannot fill in ({clip(str(error), 120)}). "
                "Use JSON types or pydantic models, and bind the rest with functools.partial."
            ) from None

    def bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Bound:
        import pydantic

        try:
            try:  # as given first, since a type's own validator may take more than its schema says
                valid = self._model.model_validate(arguments)
            except pydantic.ValidationError:
                valid = self._model.model_validate(loosened(arguments, self.schema))
        except pydantic.ValidationError as error:
            raise ValueError(f"Invalid arguments. {validation_problems(error)}") from None
        given = [(each, value) for each, (_, value) in zip(self._parameters, valid, strict=True)]
        call = functools.partial(
            function,
            *[value for each, value in given if each.kind is each.POSITIONAL_ONLY],
            **{each.name: value for each, value in given if each.kind is not each.POSITIONAL_ONLY},
        )
        return Bound(call, {each.name: value for each, value in given})


def without_partials(function: Any) -> tuple[Any, set[str]]:
    """The function inside, and the keywords that are bound already."""
    bound = set[str]()
    while isinstance(function, functools.partial):
        function, bound = function.func, bound | function.keywords.keys()
    return function, bound


def _type_hints(function: Any, names: Collection[str]) -> dict[str, Any]:
    """Of these parameters only: the others and the return type may name what only a type checker knows."""
    if inspect.isclass(function):
        return typing.get_type_hints(function, include_extras=True)
    routine = function if inspect.isroutine(function) else type(function).__call__
    written = {
        each.name: each.annotation
        for each in _signature(routine).parameters.values()
        if each.name in names and each.annotation is not each.empty
    }
    return typing.get_type_hints(
        types.SimpleNamespace(__annotations__=written),
        getattr(inspect.unwrap(routine), "__globals__", {}),
        {each.__name__: each for each in getattr(routine, "__type_params__", ())},
        include_extras=True,
    )


def with_items(schema: Any) -> Any:
    """The schema with `items` in each array. A tuple's has none, and OpenAI and Gemini refuse that."""
    if isinstance(schema, list):
        return [with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: with_items(part) for key, part in schema.items()}
    if schema.get("type") == "array" and "items" not in schema:
        places = schema.get("prefixItems", [])
        kinds = [each for at, each in enumerate(places) if each not in places[:at]]
        schema["items"] = {"anyOf": kinds} if len(kinds) > 1 else kinds[0] if kinds else {}
    return schema
