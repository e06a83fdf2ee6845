"""Files in format version 3 keep opening. Once released, they are never edited or replaced.

Their replies are scripted. `write_files` made them.
"""

import datetime
import shutil
from pathlib import Path

import pandas as pd
from helpers import says, statuses

import agentlab
from agentlab import Consensus, File, MapReduce, Session, ToolCall, configure, evaluate, load

FORMATS = Path(__file__).parents[1] / "formats"
NOTES = "Zoë's notes: the ferry leaves at nine, and returns at five. " * 3  # long enough to be stored once
ORDERS = pd.DataFrame(
    {"day": [datetime.date(2024, 1, 2), datetime.date(2024, 3, 4)]},
    pd.CategoricalIndex(["a", "b"], name="order"),
)
SUMS = pd.DataFrame(
    {"input": ["1+1", "2+2"], "expected": ["2", "4"], "level": [1, 2]}, index=["small", "large"]
)
paid = []


def refund(order: str) -> tuple[str, int]:
    """Pay an order back."""
    paid.append(order)
    return order, 5


def refunds():
    def reply(messages):
        return (
            "Paid."
            if messages[-1]["role"] == "tool"
            else ToolCall("refund", {"order": messages[-1]["content"]})
        )

    return MapReduce(says("clerk", reply, tools=[refund]), says("editor", "Two refunds."), map_fn="{day}")


def vote():
    return Consensus([says("ann", "2"), says("ben", "2"), says("cem", "4")])


def write_files(folder):
    with configure(tags={"prompt": "v2", "k": 3}):
        refunds().rerun(refunds().run(ORDERS), outputs={"editor": "Both paid."}).save(folder / "run-v3.json")
        talk = Session([says("guide", "At nine.", "At five.")])
        talk.ask("guide", ["When does it leave?", File(NOTES.encode(), name="notes.txt")])
        fork = talk.fork()
        fork.ask("guide", "And when does it return?")
        fork.save(folder / "session-v3.json")
        first = evaluate({"vote": vote()}, SUMS, score={"right": "exact", "kind": says("judge", "correct")})
        first.rerun({"cem": says("cem", "4")}).save(folder / "evaluation-v3.json")


def test_a_run_opens_with_its_types_and_repeats_no_action():
    run = load(FORMATS / "run-v3.json")
    assert statuses(run) == [*[("clerk", "ok"), ("refund", "ok")] * 2, ("editor", "ok")]
    assert run.transcript.edited.tolist() == [False] * 4 + [True]
    assert run.items.index.equals(ORDERS.index)
    paid.clear()
    again = refunds().rerun(run, keep=["refund"])  # another version of Python counts as other code
    assert (again.output, again.parent, paid) == ("Both paid.", run.id, [])
    assert again.input.equals(ORDERS)


def test_a_session_goes_on_with_its_file():
    resumed = Session([says("guide")], history=load(FORMATS / "session-v3.json"))
    assert [text for speaker, text in resumed.history if speaker] == ["At nine.", "At five."]
    assert NOTES.strip() in str(resumed.ask("guide", "Thanks.").messages[1]["content"])


def test_an_evaluation_is_scored_anew_from_its_rows():
    found = load(FORMATS / "evaluation-v3.json")
    assert found.summary[["right", "kind"]].to_numpy().tolist() == [[0.5, 1.0], [0.5, 1.0]]
    assert found.result("vote", "large").votes == {"2": 2, "4": 1}
    anew = found.rerun(score=lambda output, expected, row: row["level"] * (output == expected))
    assert anew.summary.score.to_dict() == {"vote": 0.5, "cem": 1.0}


def test_they_are_listed_as_files_of_today_are(tmp_path):
    for name in ("run", "session", "evaluation"):
        shutil.copy(FORMATS / f"{name}-v3.json", tmp_path)
    stored = agentlab.runs(tmp_path)
    assert stored.kind.tolist() == ["evaluation", "session", "run"]
    assert stored.id.tolist() == [load(path).id for path in stored.path]
    assert stored.parent.notna().all()
    write_files(tmp_path)
    lasting = ["name", "kind", "status", "score", "calls", "cost", "prompt", "k"]
    assert agentlab.runs(tmp_path)[lasting].equals(stored[lasting])
