"""Files in format version 2 keep opening. They are never edited or replaced.

The cache and the session hold replies of the local default model. The others are scripted.
"""

from pathlib import Path

import pandas as pd
from helpers import says, statuses

import agentlab
from agentlab import Agent, Consensus, File, MoA, Session, evaluate, load

FORMATS = Path(__file__).parents[1] / "formats"
LOCAL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
NOTES = "Zoë's notes: the ferry leaves at nine, and returns at five. " * 3  # long enough to be stored once


def panel():
    members = [says("ann", "At nine."), says("ben", ConnectionError("down"))]
    return MoA(proposers=members, aggregator=says("editor", "Nine."), min_success=2)


def mended_run():
    question = ["When does it leave?", File(NOTES.encode(), name="notes.txt")]
    return panel().rerun(panel().run(question, raises=False), outputs={"ben": "At five."})


def talk():
    session = Session([Agent("guide", "Answer in one sentence.", model=LOCAL)])
    session.ask("guide", f"{NOTES}When does the ferry leave?")
    session.ask("guide", "And when does it return?")
    return session


def vote():
    return Consensus([says("ann", "2"), says("ben", "2"), says("cem", "4")])


def evaluation():
    sums = pd.DataFrame({"input": ["1+1", "2+2"], "expected": ["2", "4"]}, index=["small", "large"])
    return evaluate({"vote": vote(), "cem": says("cem", "4")}, sums, repeats=2)


def test_a_run_opens_with_its_file_and_its_marks():
    run = load(FORMATS / "run-v2.json")
    assert statuses(run) == [("ann", "ok"), ("ben", "ok"), ("editor", "ok")]
    assert run.transcript.reused.tolist() == [True, False, False]
    assert run.transcript.edited.tolist() == [False, True, False]
    assert run.call("editor").messages == mended_run().call("editor").messages
    again = panel().rerun(run)
    assert (again.output, again.usage.calls, agentlab.diff(run, again).first) == ("Nine.", 0, None)


def test_a_cache_replays_the_session_that_was_saved_beside_it():
    with agentlab.configure(cache=FORMATS / "cache-v2.jsonl", cache_mode="replay"):
        replayed = talk()
    resumed = Session([says("guide")], history=load(FORMATS / "session-v2.json"))
    assert len(resumed.history) == 4
    assert resumed.history == replayed.history


def test_an_evaluation_opens_with_its_runs():
    loaded = load(FORMATS / "evaluation-v2.json")
    assert loaded.summary.score.to_dict() == {"vote": 0.5, "cem": 0.5}
    assert loaded.result("vote", "large").votes == {"2": 2, "4": 1}
