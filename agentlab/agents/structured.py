"""`output_type=`: a reply read as a validated pydantic model."""

import json
from typing import Any

from agentlab.agents.reader import UnreadableError, json_values
from agentlab.agents.tools.toolbox import validation_problems


class OutputType:
    def __init__(self, kind: Any) -> None:
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(kind)
            self.schema: dict[str, Any] = self._adapter.json_schema()
        except pydantic.PydanticUserError:
            raise TypeError(f"output_type must be a pydantic model class, not {kind!r}.") from None
        self.rules = (
            f"Reply with JSON only, following this schema:\n{json.dumps(self.schema, ensure_ascii=False)}"
        )

    def read(self, reply: str) -> Any:
        import pydantic

        problem = None
        for candidate in (*map(json.dumps, json_values(reply, "{[")), reply):
            try:
                return self._adapter.validate_json(candidate)
            except pydantic.ValidationError as error:
                problem = problem or validation_problems(error)
        raise UnreadableError(f"It must be JSON that follows the schema. {problem}.")
