"""The items of a MapReduce on its card and its page."""

import pandas as pd
import pytest
from cards import HOSTILE, assert_inert, at_a_glance, plain, soup, words
from helpers import parrot

from agentlab import Chain, MapReduce, parallel

LONG = "It cost $5 and then $6. " + "And so it went on. " * 60 + "The very end."
TICKETS = pd.Series([LONG, *(f"ticket {n}" for n in range(1, 300))], index=[f"t{n}" for n in range(300)])


def cells(html):
    table = next(each for each in soup(html)("table") if each.th and each.th.text == "item")
    return [[words(cell.decode_contents()) for cell in row(["th", "td"])] for row in table("tr")]


@pytest.mark.parametrize("build", [MapReduce, lambda step: Chain([pd.Series.copy, MapReduce(step)])])
def test_a_table_is_shown_as_a_table(build, kept, tmp_path):
    result = kept(build(parallel({"reply": parrot("clerk"), "size": len})).run(TICKETS))
    result.to_html(tmp_path / "run.html")
    card, page = cells(result), cells((tmp_path / "run.html").read_text("utf-8"))
    assert (len(card), len(page)) == (11, 301)
    assert page[0] == ["item", "input", "reply", "size", "status"]
    assert page[-1] == ["t299", "ticket 299", "ticket 299", "10", "✓ ok"]
    assert card[1][2].endswith(LONG)
    assert "290 more in .items" in at_a_glance(result)
    assert "t9  " in plain(result)


def test_a_failed_or_reduced_run_has_its_items_too():
    table = pd.Series(["1", "x", None])
    for result in (
        MapReduce(int, missing="skip").run(table, raises=False),
        MapReduce(int, sum, missing="skip", min_success=1).run(table),
    ):
        shown = [[cell[:10] for cell in row[-2:]] for row in cells(result)[1:]]
        assert shown == [["1", "✓ ok"], ["ValueError", "✕ failed"], ["", "skipped"]]


def test_labels_fields_and_cells_stay_text():
    result = MapReduce(lambda text: {text: text}).run(pd.Series(HOSTILE, index=HOSTILE))
    assert_inert(result._repr_html_())
    assert cells(result)[1][:3] == [HOSTILE[0]] * 3
