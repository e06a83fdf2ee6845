"""What tools add to the messages: their servers' instructions, and each round of calls."""

import json
from collections.abc import Sequence
from typing import Any

from agentlab.agents.prompts import as_content
from agentlab.agents.tools.arguments import parsed_arguments
from agentlab.agents.tools.names import WIRE_NAME, wire_names
from agentlab.agents.tools.tool import ToolSet
from agentlab.core.step import Step
from agentlab.models.base import Message, Reply
from agentlab.record.files import files_of, with_files


def with_guidance(messages: list[Message], tools: Sequence[Step]) -> list[Message]:
    """With what the servers among the tools say about their use, after the agent's own instructions."""
    said = [
        text
        for tool in tools
        if isinstance(tool, ToolSet) and (text := (tool._copied_from_ or tool)._guidance_())
    ]
    if not said:
        return messages
    first, *rest = messages
    if first["role"] == "system" and isinstance(first["content"], str):
        said, messages = [first["content"], *said], rest
    return [{"role": "system", "content": "\n\n".join(said)}, *messages]


def tool_turn(reply: Reply, results: Sequence[str], earlier: list[Message]) -> list[Message]:
    """The assistant's turn and one result for each call, with ids that are present and distinct."""
    used = {message.get("tool_call_id") for message in earlier}
    asked: list[Message] = []
    answers: list[Message] = []
    for call, result in zip(reply.tool_calls, results, strict=True):
        id = call.id if call.id and call.id not in used else f"call_{len(earlier)}_{len(asked)}"
        used.add(id)
        # Providers refuse a history that holds broken JSON or an unsafe name, even the model's own.
        arguments = parsed_arguments(call.arguments)
        function = {
            "name": call.name if WIRE_NAME.fullmatch(call.name) else wire_names([call.name])[0],
            "arguments": json.dumps(arguments if isinstance(arguments, dict) else {}, default=str),
        }
        asked.append({**call.provider_fields, "id": id, "type": "function", "function": function})
        answers.append({"role": "tool", "tool_call_id": id, "content": _with_documents(result)})
    turn = {**reply.provider_fields, "role": "assistant", "content": reply.text or None, "tool_calls": asked}
    return [turn, *answers, *_images(results)]


def _with_documents(result: str) -> Any:
    return as_content(with_files(str(result), *(file for file in files_of(result) if not file.is_image)))


def _images(results: Sequence[str]) -> list[Message]:
    """In a user's turn, because the OpenAI format allows only text in a tool's result."""
    images = [file for file in files_of(*results) if file.is_image]
    listed = "\n".join(
        f"Image {number} from the tools: {file.label}" for number, file in enumerate(images, 1)
    )
    return [{"role": "user", "content": as_content(with_files(listed, *images))}] if images else []
