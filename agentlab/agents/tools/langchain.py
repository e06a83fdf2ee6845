"""LangChain's tools, known by their attributes so that LangChain is never imported here."""

from collections.abc import Awaitable, Callable
from typing import Any


def is_langchain_tool(thing: Any) -> bool:
    return all(hasattr(type(thing), name) for name in ("tool_call_schema", "ainvoke"))


def langchain_schema(tool: Any) -> dict[str, Any]:
    schema = tool.tool_call_schema
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    if tool.args_schema is None and schema.get("properties", {}).keys() != tool.args.keys():
        # The old single-input `Tool`, whose schema is that of LangChain's own wrapper.
        return {"properties": tool.args, "required": list(tool.args)}
    return {key: part for key, part in schema.items() if key != "description"}  # the tool has it already


def langchain_code(tool: Any) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or getattr(tool, "_run", tool)


def langchain_call(tool: Any) -> Callable[..., Awaitable[Any]]:
    async def call(**arguments: Any) -> Any:
        return await tool.ainvoke(arguments)

    return call
