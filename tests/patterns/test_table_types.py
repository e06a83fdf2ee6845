"""What goes into a table's prompt, and what comes back in `.items`."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas
import pytest
from helpers import parrot, says
from pydantic import BaseModel

from agentlab import MapReduce, Router, load, note

LARGE = 2**53 + 1


class Order(BaseModel):
    id: int
    paid: bool
    due: date
    sent: datetime | None
    total: Decimal


ORDER = Order(
    id=LARGE, paid=True, due=date(2024, 1, 5), sent=datetime(2024, 1, 2, 9, tzinfo=UTC), total="2.50"
)


def read_order(text):
    if text == "bad":
        raise ValueError("torn")
    return ORDER


def items(mapper, *inputs):
    return MapReduce(mapper).run(list(inputs), raises=False).items


@pytest.mark.parametrize(
    "labels", [[7, 3, 12], [1, 2, 3], [0, 2, 5], [2, 1, 0], pandas.RangeIndex(1, 4)], ids=str
)
def test_any_index_but_the_default_is_sent(labels):
    table = pandas.DataFrame({"name": list("abc")}, index=labels)
    assert [row["index"] for row in json.loads(parrot("p").run(table).output)] == list(labels)
    assert list(json.loads(parrot("p").run(table.name).output)) == [str(label) for label in labels]


def test_the_default_index_is_not_sent():
    assert parrot("p").run(pandas.DataFrame({"name": ["a"]}, index=[0])).output == '[{"name": "a"}]'


@pytest.mark.parametrize(
    "mapper",
    [
        read_order,
        lambda text: dict(read_order(text)),
        says("clerk", lambda messages: read_order(messages[-1]["content"]), output_type=Order),
    ],
    ids=["model", "dict", "agent"],
)
def test_a_failed_row_changes_no_other_cell(mapper, tmp_path):
    result = MapReduce(mapper, min_success=1).run(["good", "bad"])
    result.save(tmp_path / "run.json")
    for table in (result.items, load(tmp_path / "run.json").items):
        assert {name: table[name][0] for name in Order.model_fields} == dict(ORDER)
        assert [str(table[name].dtype) for name in ("id", "paid")] == ["Int64", "boolean"]
        assert table.loc[1, list(Order.model_fields)].isna().all()


def annotated(text) -> Order:
    return read_order(text)


CLERK = says("clerk", ValueError("down"), output_type=Order)


@pytest.mark.parametrize("mapper", [CLERK, str.strip >> CLERK, Router([CLERK], lambda _: "clerk"), annotated])
def test_the_typed_columns_are_there_when_all_rows_fail(mapper):
    table = items(mapper, "bad", "bad")
    assert table[list(Order.model_fields)].isna().all(axis=None)
    assert table.id.dtype == "Int64"


def test_whole_outputs_facts_and_huge_numbers_keep_their_types():
    def clerk(number):
        note(ticket=LARGE // number)
        return {"huge": 10**30, "mixed": LARGE if number == 1 else 0.5}

    table = items(clerk, 1, 2, 0)
    assert [table[name][0] for name in ("ticket", "huge", "mixed")] == [LARGE, 10**30, LARGE]
    assert items(date.fromisoformat, "2024-01-05", "bad").output.tolist() == [date(2024, 1, 5), None]
    assert items(str, "2024-01-05").output.tolist() == ["2024-01-05"]


def test_a_cell_of_spaces_is_missing_but_a_function_gets_the_spaces_of_a_list():
    table, job = (
        pandas.DataFrame({"text": ["Fine", " \xa0"]}),
        {"mapper": parrot("p"), "map_fn": "Rate {text}"},
    )
    with pytest.raises(ValueError, match="Row 1 has no value in column 'text'"):
        MapReduce(**job).run(table)
    assert MapReduce(**job, missing="skip").run(table).facts["skipped"] == [1]
    assert MapReduce(len).run(["a", "  "]).output == [1, 2]
