"""JSON that a small model's grammar had to close is marked as cut."""

import json

import pytest

from agentlab import Agent
from agentlab.models.local.grammars import was_closed_early


@pytest.mark.parametrize(
    ("value", "schema", "closed"),
    [
        ({"names": [*"abcdefgh"]}, {}, True),
        ([{"text": "x" * 400}], {}, True),
        ({"names": [*"abcdefg"], "text": "x" * 399}, {}, False),
        ([*"abcdefgh"], {"type": "array", "maxItems": 8}, False),
        (["x" * 400], {"type": "array", "maxItems": 8}, True),
    ],
)
def test_a_full_list_or_text_counts_unless_the_schema_ends_there(value, schema, closed):
    assert was_closed_early(json.dumps(value), schema) is closed


@pytest.mark.model
def test_a_list_that_was_closed_is_among_the_truncated():
    result = Agent("counter", output_type=list[int], temperature=0).run(
        f"Repeat this list: {list(range(1, 13))}"
    )
    assert (len(result.output), result.truncated) == (8, ["1"])
