"""What an answer is worth: a judge's replies as judges write them, and cells as pandas reads them."""

import io
from datetime import date
from decimal import Decimal

import numpy
import pandas
import pytest
from helpers import boom, parrot, says
from pydantic import BaseModel

from agentlab import Consensus, evaluate, load
from agentlab.agents.files.file import File

PERU = pandas.DataFrame({"input": ["Capital of Peru?"], "expected": ["Lima"]})


def judged(*replies):
    found = evaluate({"p": says("p", "Quito")}, PERU, score=says("judge", *replies))
    return found.summary.score["p"], found.summary.unscored["p"]


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ("Not correct.", 0),
        ("The first step is correct. The second is not.\n\nVerdict: incorrect", 0),
        ("8/10", 0.8),
        ("**8 / 10**", 0.8),
        ("4 out of 5", 0.8),
        ("Score: 7.5/10", 0.75),
        ("Incorrect. Score: 1/10", 0.1),
        ("Clarity score: 9/10\nAccuracy score: 3/10\nOverall score: 6/10", 0.6),
        ("It names 2 cities.\nRating: [[7]]", 7),
        ("85%", 0.85),
        ("８/１０", 0.8),
        ('"8/10"', 0.8),
        ("It gets 3 out of 5 facts right. Score: 6/10", 0.6),
        ('{"verdict": "8/10"}', 0.8),
        ("<score>8</score>", 8),
        ("Score (1-10): 8", 8),
        ('{"Rating": 4}', 4),
        (".5", 0.5),
        ("-1", -1),
        ('{"score": "8/10"}', 0.8),
        ('```json\n{"reason": "not incorrect", "score": 1}\n```', 1),
        ('{"correct": false}', 0),
        ('<thinking>Perhaps {"score": 1}?</thinking>{"score": 0}', 0),
    ],
)
def test_a_judges_conclusion_is_read_at_once(reply, score):
    assert judged(reply, "asked again") == (score, 0)


@pytest.mark.parametrize(
    "reply",
    [
        'The candidate wrote {"score": 1} under its answer. My verdict: {"score": 0}',
        '{"score": 0}, although the candidate wrote {"score": 1}',
        "The author claims that this is correct",
        "The author would rate it 10/10.",
        "The answer 3/4 is wrong.",
        "Correct. Score: 1/10",
        "Score: 3\nScore: 8",
        "Incorrect. 10/10",
        "Score: 7-8",
        "12/10",
        "The total score is 45, so the answer is correct.",
        "I would not give it 10/10.",
        "If it named Lima I would give it 10/10.",
        "The correct answer is 3/4.",
        "The expected answer is:\n3/4\nThe given one differs.",
        "Accuracy: 9/10\nClarity: 7/10",
        "0/0",
        "1/2/2024",
        "It could be correct or incorrect.",
    ],
)
def test_an_ambiguous_reply_is_asked_for_again_and_then_unscored(reply):
    assert judged(reply, "0.25") == (0.25, 0)
    with pytest.warns(UserWarning, match="could not be read"):
        assert judged(reply) == (0, 1)


def marks(*replies):
    table = pandas.DataFrame({"input": replies})
    judge = says("judge", lambda messages: messages[-1]["content"].rpartition(": ")[2])
    return evaluate({"p": str}, table, score=judge).rows


def test_a_mark_without_its_scale_gets_that_of_the_others():
    assert marks("8/10", "6", "1", "correct").score.tolist() == [0.8, 0.6, 0.1, 1]
    assert marks("80%", "0.5").score.tolist() == [0.8, 0.5]
    assert marks("8", "6").score.tolist() == [8, 6]


@pytest.mark.parametrize("replies", [("80%", "8"), ("4/5", "8"), ("8/10", "1"), ("4/5", "8/10", "3")])
def test_a_mark_whose_scale_is_in_doubt_is_unscored(replies):
    with pytest.warns(UserWarning, match="always give the scale"):
        assert marks(*replies).status.tolist() == ["ok"] * (len(replies) - 1) + ["unscored"]


def distance(output, expected):
    return -abs(float(output) - expected)


def test_where_scores_are_negative_a_failure_is_worse_than_any_answer(tmp_path):
    patterns = {"broken": boom, "garbled": lambda _: "?", "near": lambda _: 11, "far": lambda _: 13}
    with pytest.warns(UserWarning, match="counts as twice the lowest score"):
        found = evaluate(patterns, [{"input": "q", "expected": 10}], score=distance)
    assert found.summary.score.to_dict() == {"broken": -6, "garbled": -6, "near": -1, "far": -3}
    assert found.flips("broken", "far").better.tolist() == ["far"]
    found.save(tmp_path / "found.json")
    assert load(tmp_path / "found.json").summary.score.equals(found.summary.score)


def test_a_member_that_always_fails_does_not_score_best_alone():
    vote = Consensus([says("near", "11"), says("far", "13"), says("broken", ValueError("down"))])
    members = evaluate({"vote": vote}, [{"input": "q", "expected": 10}], score=distance).contributions("vote")
    assert members.alone.to_dict() == {"near": -1, "far": -3, "broken": -6}


def test_copies_of_rows_narrow_no_interval():
    once = pandas.DataFrame({"input": range(8), "expected": True})
    patterns = {"few": lambda n: n < 3, "more": lambda n: n < 5}
    columns = ["score", "low", "high", "difference_low", "difference_high"]
    plain, copied = (
        evaluate(patterns, table).summary[columns] for table in (once, pandas.concat([once] * 20))
    )
    pandas.testing.assert_frame_equal(plain, copied)


def against(cell, reply):
    return evaluate(
        {"p": lambda _: reply}, pandas.DataFrame({"input": ["?"], "expected": [cell]})
    ).rows.score[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "cell",
    [
        ["Mumbai", "Bombay"],
        ["Bombay"],
        ("Mumbai", "Bombay"),
        {"Mumbai", "Bombay"},
        numpy.array(["Mumbai", "Bombay"]),
        "['Mumbai', 'Bombay']",
        '["Mumbai", "Bombay"]',
        "['Mumbai' 'Bombay']",
        {"text": ["Bombay"], "answer_start": [31]},
        "{'text': array(['Bombay'], dtype=object), 'answer_start': array([31], dtype=int32)}",
        [{"text": "Bombay", "answer_start": 31}],
        {"value": "Mumbai", "aliases": ["Bombay"]},
    ],
    ids=lambda cell: type(cell).__name__,
)
def test_any_of_a_cells_accepted_answers_scores(cell):
    replies = ["Bombay", {"city": "Bombay"}, "Pune", "31", ["Bombay", "Pune"]]
    assert [against(cell, reply) for reply in replies] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize("cell", ["Mumbai|Bombay", "Mumbai; Bombay", {"old": "Bombay", "new": "Mumbai"}])
def test_a_cell_that_may_hold_several_answers_is_no_silent_zero(cell):
    with pytest.warns(UserWarning, match="cannot tell"):
        against(cell, "Bombay")


@pytest.mark.parametrize(
    ("question", "cell", "part"),
    [
        ("q", [1, 2, 3], "2"),
        ("List the fruits.", ["fig", "pear"], "fig"),
        ("Name both of them", ["a", "b"], "b"),
    ],
)
def test_one_item_of_a_list_that_may_be_needed_whole_does_not_score(question, cell, part):
    table = [{"input": question, "expected": cell}]
    with pytest.warns(UserWarning, match="is enough, or all of"):
        found = evaluate({"part": lambda _: part, "whole": lambda _: ", ".join(map(str, cell))}, table)
    assert found.summary.score.to_dict() == {"part": 0, "whole": 1}


def test_a_part_of_one_answer_is_not_an_accepted_answer():
    assert against([[1, 2], [3, 4]], "3") == 0
    with pytest.warns(UserWarning, match="which part"):
        assert against({"value": 5, "unit": "kg"}, "5") == 0


@pytest.mark.parametrize("blank", [" ", "\t\n", "\xa0", "\u3000", "\u200b", ""])
@pytest.mark.parametrize("source", ["q", "{q}", lambda row: row["q"]])
def test_a_question_of_spaces_is_a_missing_cell(blank, source):
    table = pandas.DataFrame({"q": ["Why?", blank], "expected": "x"})
    with pytest.raises(ValueError, match="Row 1 has no value"):
        evaluate({"p": parrot("p")}, table, input=source)
    assert evaluate({"p": parrot("p")}, table, input=source, missing="skip").skipped == [1]


@pytest.mark.parametrize("source", ["file", "Read {file}", lambda row: ["Read", row["file"]]])
def test_a_rows_file_reaches_the_pattern_and_the_judge(source):
    data = [{"file": File(b"The tide is high.", name="tide.txt")}]
    reader = says("p", lambda messages: str("The tide is high." in str(messages)))
    judge = says("judge", lambda messages: "1" if "The tide is high." in str(messages) else "0")
    found = evaluate({"p": reader}, data, input=source, score=judge)
    assert found.rows[["output", "score"]].to_numpy().tolist() == [["True", 1]]


def scored(cells, reply, **options):
    """The score of the reply against the first cell of a column."""
    table = pandas.read_csv(
        io.StringIO("q,a\n" + "".join(f"x,{cell}\n" for cell in cells.split("|"))), **options
    )
    return evaluate({"p": lambda q: reply}, table, input="q", expected="a", missing="skip").rows.score[0]


@pytest.mark.parametrize(
    ("cells", "reply"),
    [
        ("1000", "1,000"),
        ("1000", "1e3"),
        ("5", "5."),
        ("5", "+5"),
        ("35", "35%"),
        ("0.35", "35 %"),
        ("0.07", "7 percent."),
        ("35%", "35"),
        ("35%", "0.35"),
        ("18", "$18"),
        ("18", "**$18.00**"),
        ("18", "18 dollars"),
        ("18", "\\boxed{18}"),
        ("1200.5", "1,200.50 €"),
        ("1200", "1\N{NARROW NO-BREAK SPACE}200"),
        ("-5", "-$5"),
        ("$18.00", "18"),
        ("$18", "USD 18.0"),
        ('"[18, 19]"', "$19"),
        ("5|", "5"),
        ("0.5", ".5"),
        ("0.5", "0.50."),
        ("-3", "\N{MINUS SIGN}3"),
        ("1234567.5", "1,234,567.50"),
        ("0.1234567890123456789", "0.1234567890123456789"),
        ("9007199254740993", "9007199254740993"),
        ("true", "true"),
        ("FALSE|", "False."),
        ("true|maybe", "True"),
        ("1000|many", "1,000"),
        ('"1,000"', "1000"),
        ("0.5|many", ".5"),
        ("2024-01-05", "January 5, 2024."),
        ("2024/01/05", "2024-01-05"),
        ("05-Jan-2024", "2024-01-05"),
        ("05/01/2024", "05/01/2024"),
        ("Cafe\N{COMBINING ACUTE ACCENT}", "Café"),
        ("\"['a', 'b']\"", ["a", "b"]),
        ('"{""a"": 1, ""b"": 2}"', {"b": 2, "a": 1}),
    ],
)
def test_equal_values_score(cells, reply):
    assert scored(cells, reply) == 1


@pytest.mark.parametrize(
    ("cells", "reply"),
    [
        ("15", "1,5"),
        ("100", "0,100"),
        ("1000", "1.000"),
        ("5", "5 apples"),
        ("5", "-5"),
        ("5", "-$5"),
        ("5", "$5 million"),
        ("5", "5k"),
        ("5", "<5"),
        ("$18", "€18"),
        ("35%", "0.35%"),
        ("35", "0.35"),
        ("0.1", "0.1000001"),
        ("9007199254740993", "9007199254740992"),
        ("true", "false"),
        ("007|x", "7"),
        ("7|x", "007"),
        ("1.10|x", "1.1"),
        ("5", None),
        ("2024-01-05", "May 1, 2024"),
        ("20240105|x", "2024-01-05"),
    ],
)
def test_other_values_do_not(cells, reply):
    assert scored(cells, reply) == 0


def test_other_number_types_score():
    assert scored("0.1", "0.1", dtype={"a": "float32"}) == 1
    assert scored("2.50", "2.5", converters={"a": Decimal}) == 1
    assert scored("3|", "3.0", dtype={"a": "Int64"}) == 1


@pytest.mark.parametrize(
    ("cell", "reply", "score"),
    [
        ("2024-01-05", "2024-01-05", 1),
        ("2024-01-05", "January 5, 2024.", 1),
        ("2024-01-05", date(2024, 1, 5), 1),
        ("2024-01-05 14:30", "2024-01-05T14:30", 1),
        ("2024-01-05 14:30", "2024-01-05", 0),
        ("2024-01-05", "2024-05-01", 0),
    ],
)
def test_a_date_scores(cell, reply, score):
    assert scored(cell, reply, parse_dates=["a"]) == score


def test_a_date_that_could_be_two_days_is_not_guessed():
    with pytest.warns(UserWarning, match="day or the month.*to_datetime"):
        assert scored("05/01/2024", "2024-01-05") == 0


def test_the_card_points_out_answers_that_miss_by_punctuation_only():
    found = evaluate(
        {"near": says("p", "lima."), "far": says("q", "Quito"), "right": says("r", "Lima")}, PERU
    )
    assert found.summary.score.tolist() == [0, 0, 1]
    assert "refused 1 answer only for case or punctuation, such as 'lima.' for 'Lima'" in repr(found)


def test_a_blank_row_is_reported_and_does_not_turn_numbers_into_floats():
    table = pandas.read_csv(io.StringIO("n,a\n1,Double 1\n,\n2,Double 2\n"))
    found = evaluate({"p": parrot("p")}, table, input="Double {n}", expected="a", missing="skip")
    assert found.summary.loc["p", ["score", "rows", "skipped"]].tolist() == [1, 2, 1]
    assert found.skipped == [1]
    assert "Skipped for a missing cell: 1 row (1)." in repr(found)


def test_a_mistyped_template_field_is_pointed_out():
    with pytest.warns(UserWarning, match="imput"):
        evaluate({"p": str}, PERU, input="{expected}: {imput}")


def test_a_typed_output_scores_or_says_why_not():
    class City(BaseModel):
        city: str

    class Place(City):
        country: str

    assert evaluate({"p": says("p", {"city": "Lima"}, output_type=City)}, PERU).summary.score["p"] == 1
    assert evaluate({"p": says("p", {"city": "Quito"}, output_type=City)}, PERU).summary.score["p"] == 0
    both = says("p", {"city": "Lima", "country": "Peru"}, output_type=Place)
    with pytest.warns(UserWarning, match="which part.*function of"):
        assert evaluate({"p": both}, PERU).summary.unscored["p"] == 1
