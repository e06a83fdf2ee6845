"""Inputs and outputs back from the record, with their types and files."""

import json
from collections.abc import Iterator
from typing import Any

from agentlab.agents.files.file import file_of
from agentlab.core.frame import own_copy
from agentlab.core.result import Result, state_of
from agentlab.record.calls import Call, with_its_files
from agentlab.store import version_1
from agentlab.store.typed_values import NotRestorableError, restore


def input_of(result: Result) -> Any:
    """The input as it was when the run began, even if the object has been changed since."""
    call = result.record
    try:
        if result._given_ and not isinstance(result._given_[0], Iterator):
            value, state = result._given_
            if isinstance(value, str) or state_of(value) == state:
                return value
            return restore(state[1], call.files, file_of) if state[1] else json.loads(state[0])
        if call.marks.from_version_1:
            return version_1.input_of(call)
        return restore(call.exact_input, call.files, file_of) if call.exact_input else call.input_value
    except NotRestorableError as error:
        # An agent needs only the text that it made of the value, unless that was a whole conversation.
        if call.kind == "agent" and call.input_data is None and str(error) != "Conversation":
            return with_its_files(call.input, call)
        raise TypeError(
            f"The input of this run holds a {error}, which the record cannot give back. "
            "Set result.input to the same value, or pass it as input=."
        ) from None


def output_of(call: Call) -> Any:
    """Of a function, a tool or a person, or what was given as an edit. Raises NotRestorableError."""
    if call.original is not None:
        return own_copy(call.original)
    if call.exact_output:
        return restore(call.exact_output, call.files, file_of)
    return call.value if call.data else with_its_files(call.output or "", call)
