import pytest
from helpers import says

from agentlab import Consensus


def vote(*replies, question="How much?", **options):
    return Consensus([says(f"expert {n}", reply) for n, reply in enumerate(replies)], **options).run(question)


@pytest.mark.parametrize(
    "spellings",
    [
        ("18", "18.0", "18.00"),
        ("1200", "1,200", "1200.0"),
        ("0.5", ".5", "0.50"),
        ("2.5", "2.50", "2.500"),
        ("$18", "18", "**18 dollars.**"),
        ("35%", "35 %", "35"),
        ("-3", "\N{MINUS SIGN}3", "-3.0"),
        ("1000", "1e3", "+1 000"),
    ],
    ids=" ".join,
)
def test_one_number_in_three_spellings_beats_two_wrong_votes(spellings):
    result = vote("7", "7", *spellings)
    assert (result.output, result.votes) == (spellings[0], {spellings[0]: 3, "7": 2})


@pytest.mark.parametrize(
    "replies",
    [
        ("007", "7"),
        ("$18", "€18", "18"),
        ("5", "5k", "-5"),
        ("1,5", "15"),
        ("9007199254740993", "9007199254740992"),
    ],
    ids=" ".join,
)
def test_other_numbers_stay_apart(replies):
    assert vote(*replies).votes == dict.fromkeys(replies, 1)


@pytest.mark.parametrize(
    "question", ["Which Python added match?", "Give the version.", "In which section is it?"]
)
def test_versions_stay_apart_where_the_question_asks_for_one(question):
    result = vote("3.1", "3.10", "3.9", "3.9", question=question)
    assert (result.output, result.votes) == ("3.9", {"3.9": 2, "3.1": 1, "3.10": 1})


def test_the_commonest_spelling_of_what_may_be_a_version_is_the_output():
    assert vote("3.1", "3.10", "3.10").output == "3.10"
    assert vote("3.10", "3.1", "3.1").output == "3.1"


def test_a_key_keeps_versions_apart():
    assert vote("3.1", "3.10", "3.10", key=str).output == "3.10"
