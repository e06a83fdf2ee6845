import pytest
from helpers import says

from agentlab import Consensus


def vote(*replies, **options):
    return Consensus([says(f"expert {n}", reply) for n, reply in enumerate(replies)], **options).run(
        "How much?"
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ("18", "18.0", "18.00"),
        ("1200", "1,200", "1200.0"),
        ("0.5", ".5", "0.50"),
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


def test_a_key_keeps_versions_apart():
    assert vote("3.1", "3.10", "3.10", key=str).output == "3.10"
