import pandas
import pytest

import agentlab
from agentlab import (
    Agent,
    IgnoreMessage,
    OrchestrationAgent,
    Router,
    RoutingLab,
    Scripted,
    Session,
    evaluate_routing,
)

MESSAGES = pandas.DataFrame(
    {
        "input": ["bills please", "trips please", "bills for trips", "hello", "trips of the mind"],
        "expected": ["bills", "trips", "trips", None, "nobody"],
    },
    index=list("vwxyz"),
)


def first_word(messages):
    word = messages[-1]["content"].split()[0]
    return word if word in ("bills", "trips") else "none"


def experts(replies):
    return [Agent(name, f"About {name}.", model=Scripted(replies.append)) for name in ("bills", "trips")]


def test_a_router_is_measured_without_running_its_routes():
    replies = []
    report = evaluate_routing(Router(experts(replies), model=Scripted(first_word)), MESSAGES)
    assert not replies
    assert report.accuracy == 0.6
    assert report.summary[["rows", "correct"]].to_numpy().tolist() == [[5, 3], [3, 2], [2, 1]]
    assert list(report.confusion.columns) == list(report.confusion.index) == ["bills", "trips", "nobody"]
    assert report.confusion.to_numpy().tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 1]]
    assert report.misrouted.to_dict("index") == {
        "x": {"input": "bills for trips", "expected": "trips", "chosen": "bills"},
        "z": {"input": "trips of the mind", "expected": "nobody", "chosen": "trips"},
    }
    assert "Out of scope: 1 of 2" in repr(report)
    assert agentlab.last_evaluation() is report


def test_out_of_scope_messages_belong_to_the_default():
    router = Router(experts([]), model=Scripted(first_word), default=Agent("desk"))
    rows = evaluate_routing(router, MESSAGES.replace("nobody", "desk")).rows
    assert rows.loc["y", ["expected", "chosen", "correct"]].tolist() == ["default", "default", True]
    assert rows.in_scope.tolist() == [True, True, True, False, False]


def test_skipped_rows_are_reported():
    data = [{"input": "x", "expected": "a"}, {"input": None, "expected": "a"}]
    report = evaluate_routing(Router({"a": str}, classifier=lambda text: "a"), data, missing="skip")
    assert (report.accuracy, report.skipped) == (1, [1])
    assert "Skipped for a missing cell: 1 row (1)." in repr(report)


def test_labels_need_not_be_text():
    router = Router({0: str, 1: str}, classifier=lambda n: n % 2 if n else None)
    data = pandas.DataFrame({"input": [0, 1, 2], "expected": [None, 1, 0]})
    assert evaluate_routing(router, data).rows.chosen.tolist() == ["nobody", "1", "0"]
    assert agentlab.last_evaluation().accuracy == 1


def test_failures_are_not_taken_for_nobody():
    def flaky(messages):
        if "hello" in messages[1]["content"]:
            raise OSError("down")
        return "Hmm."

    report = evaluate_routing(Router(experts([]), model=Scripted(flaky)), MESSAGES[3:])
    assert report.rows.chosen.tolist() == ["(failed)", "(unreadable)"]
    assert report.confusion.loc["nobody"].tolist() == [0, 0, 0, 1, 1]
    assert (report.accuracy, report.misrouted.error["y"]) == (0, "OSError: down")


def test_mistakes_are_refused_before_any_decision():
    asked = []
    router = Router(experts([]), classifier=asked.append)
    with pytest.raises(ValueError, match="'tirps' is none of bills, trips"):
        evaluate_routing(router, MESSAGES.replace("trips", "tirps"))
    with pytest.raises(TypeError, match="Router or a Session"):
        evaluate_routing(Agent("a"), MESSAGES)
    assert not asked


def test_an_orchestrated_session_only_decides_and_keeps_its_history():
    prompts, replies = [], []

    def choose(messages):
        prompts.append(messages[0]["content"])
        return first_word(messages)

    session = Session(
        [*experts(replies), Agent("host", model=Scripted("Hi"))], OrchestrationAgent(Scripted(choose))
    )
    session.ask("host", "an earlier secret")
    assert evaluate_routing(session, MESSAGES).accuracy == 0.6
    assert not replies
    assert not any("secret" in prompt for prompt in prompts)
    assert session.history == [(None, "an earlier secret"), ("host", "Hi")]
    assert len(session.transcript) == 1


def test_a_session_of_abstainers_shows_its_overlaps():
    def expert(topic):
        def reply(messages):
            return "Mine." if topic in messages[-1]["content"] else "IGNORE_MESSAGE"

        return Agent(topic, model=Scripted(reply), ignore_trigger_prompt=f"Unless it is about {topic}.")

    session = Session([expert("bills"), expert("trips")], IgnoreMessage())
    report = evaluate_routing(session, MESSAGES)
    assert report.rows.answered.tolist() == [["bills"], ["trips"], ["bills", "trips"], [], ["trips"]]
    assert report.rows.chosen.tolist() == ["bills", "trips", "bills", "nobody", "trips"]
    assert "Several agents answered 1 " in repr(report)
    assert not session.history


def test_plots_and_display_keep_labels_as_text():
    odd = "<i>$\\oops$"
    router = Router({odd: str, "b": str}, classifier=lambda text: odd)
    report = evaluate_routing(router, [{"input": "x", "expected": label} for label in (odd, "b", "b")])
    matrix, flow = report.plot(), report.plot_flow()
    matrix.figure.canvas.draw()
    flow.figure.canvas.draw()
    assert {text.get_position(): text.get_text() for text in matrix.texts} == {(0, 0): "1", (0, 1): "2"}
    assert [text.get_text() for text in flow.texts] == [f"{odd} (1)", "b (2)", f"{odd} (3)"]
    assert "<i>" not in report._repr_html_()


@pytest.fixture
def by_shared_words(monkeypatch):
    """Stands in for the embedder, which would have to be downloaded."""
    asked = []

    async def match(text, choices, earlier=()):
        asked.append(text)
        scores = {label: len({*text.split()} & {*about.split()}) / 4 for label, about in choices.items()}
        return max(scores, key=scores.get) if any(scores.values()) else None, scores

    monkeypatch.setattr("agentlab.agents.matching.match", match)
    return asked


def test_the_report_keeps_the_scores(by_shared_words):
    router = Router([Agent("bills", "bills"), Agent("trips", "for trips")])
    scores = evaluate_routing(router, MESSAGES).rows.scores["x"]
    assert list(scores.items()) == [("trips", 0.5), ("bills", 0.25)]


def test_the_lab_routes_again_after_an_edit_and_leaves_the_router_alone(by_shared_words):
    bills, trips = Agent("bills", "money"), Agent("<trips>", "flights")
    lab = RoutingLab(Router([bills, trips], default=trips))
    lab.route("my <u> hotel")
    lab.route("my <u> hotel")
    assert by_shared_words == ["my <u> hotel"]
    assert "No description fits" in lab.widget.outcome
    lab.describe("<trips>", "my hotel")
    assert "No description fits" not in lab.widget.outcome
    assert "0.50" in lab.widget.outcome
    assert "<u>" not in lab.widget.outcome
    assert "<trips>" not in lab.widget.outcome
    assert (trips.description, lab.router.agents["<trips>"].description) == (None, "my hotel")
    assert list(lab.router._routes_()[0]) == ["bills", "<trips>"]


def test_the_lab_shows_a_failure_and_tries_again():
    lab = RoutingLab(Router(experts([]), model=Scripted(OSError("down"), "trips")), "anything")
    assert "OSError: down" in lab.widget.outcome
    lab.route("anything")
    assert '"al-name">trips<' in lab.widget.outcome


@pytest.mark.filterwarnings("error")
def test_non_latin_routes_are_drawn_without_missing_glyphs():
    router = Router({"历史": str.upper, "b": str.lower}, classifier=lambda _: "历史")
    report = evaluate_routing(router, [{"input": "x", "expected": "历史"}])
    report.plot().figure.canvas.draw()
    report.plot_flow().figure.canvas.draw()


def test_out_of_scope_messages_belong_to_a_catch_all_or_the_default():
    def choose(messages):
        return {"hello": "general"}.get(messages[-1]["content"], "none")

    agents = [*experts([]), Agent("general", "Anything else")]
    report = evaluate_routing(Router(agents, default=Agent("desk"), model=Scripted(choose)), MESSAGES[3:])
    assert report.rows.chosen.tolist() == report.rows.expected.tolist() == ["general", "default"]
    assert report.summary.accuracy["out of scope"] == 1
    astray = evaluate_routing(Router(agents, model=Scripted(first_word)), MESSAGES[4:])
    assert astray.misrouted.loc["z"].tolist() == ["trips of the mind", "general", "trips"]


@pytest.mark.parametrize("default", [None, "bills", str])
@pytest.mark.parametrize("reply", ["trips", "none", "Hmm."])
def test_the_report_says_what_the_router_does(default, reply):
    router = Router({"bills": str.upper, "trips": str.lower}, default=default, model=Scripted(reply))
    (row,) = evaluate_routing(router, MESSAGES[3:4]).rows.itertuples()
    taken = router.run("hello", raises=False).route
    assert row.chosen == (taken or {"none": "nobody", "Hmm.": "(unreadable)"}[reply])
    assert row.correct == (reply == "none" or (reply == "Hmm." and default is not None))
    assert isinstance(row.error, str) == (reply == "Hmm.")


def test_there_is_no_threshold_to_draw_without_scores():
    with pytest.raises(ValueError, match="have no scores"):
        evaluate_routing(Router(experts([]), model=Scripted(first_word)), MESSAGES).plot_threshold()


def test_the_lab_says_why_the_catch_all_or_nobody_won(monkeypatch):
    async def similarities(text, candidates):
        return [0.1] * len(candidates)

    monkeypatch.setattr("agentlab.models.client.similarities", similarities)
    shown = RoutingLab(Router(experts([])), "hello").widget.outcome
    assert "No route reached the threshold of 0.09: the best was bills with 0.05." in shown
    shown = RoutingLab(Router([*experts([]), Agent("general")]), "hello").widget.outcome
    assert "threshold of 0.11: the best was bills with 0.05. So it went to the catch-all, general." in shown


def test_the_lab_says_what_stands_in_for_an_emptied_description():
    lab = RoutingLab(Router({"bills": Agent("bills", "About <money>."), "trips": lambda text: text}))
    lab.describe("bills", " ")
    assert "its instructions count: “About &lt;money&gt;.”" in lab.widget.notes
    assert "trips</code> has no description, so its label counts" in lab.widget.notes


def by_description(messages):
    """Chooses the route whose description has the message's last word."""
    word = messages[-1]["content"].split()[-1]
    routes = [line[2:] for line in messages[0]["content"].splitlines() if line.startswith("- ")]
    return next((route.partition(":")[0] for route in routes if word in route), "none")


@pytest.mark.parametrize("left_in_the_box", ["my hotel", ""])
def test_an_edited_description_is_credited_with_the_moves_that_it_caused(left_in_the_box):
    lab = RoutingLab(Router(experts([]), model=Scripted(by_description)), "my parcel")
    lab.route("my hotel")
    lab.route(left_in_the_box)
    lab.describe("trips", "Any parcel")
    assert "With the new description of trips: 1 of 1 earlier message moved." in lab.widget.outcome
    lab.describe("bills", "Money")
    assert "With the new description of bills: 0 of 1 earlier message moved." in lab.widget.outcome
    with pytest.raises(ValueError, match="no route 'trps'"):
        lab.describe("trps", "Anything")
