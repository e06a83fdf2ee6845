"""Routers with examples, on real embedders. The messages are model-written and model-labelled."""

import json
import pickle
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy
import pandas
import pytest
from helpers import python, says

import agentlab
from agentlab import (
    Agent,
    Budget,
    BudgetError,
    CacheMissError,
    File,
    ModelError,
    OrchestrationAgent,
    Router,
    RoutingError,
    RoutingLab,
    Scripted,
    Session,
    configure,
    evaluate_routing,
)
from agentlab.agents.learning import classifier
from agentlab.agents.learning.classifier import Classifier
from agentlab.models import hub
from agentlab.models.embeddings.encoder import Encoder

pytestmark = pytest.mark.model

pytest.importorskip("onnxruntime")

EXAMPLES = {
    "billing": [
        "I was charged twice this month",
        "Please refund my last payment",
        "Where can I download my invoice?",
        "My credit card was declined",
        "Why did the price of my plan go up?",
        "Cancel my subscription and stop charging me",
    ],
    "bugs": [
        "The app crashes when I open it",
        "I get an error when I save a file",
        "The screen freezes after the update",
        "The export button does nothing",
        "The page will not load",
        "Sync keeps failing with a timeout",
    ],
    "shipping": [
        "Where is my parcel?",
        "My order has not arrived yet",
        "Can I change the delivery address?",
        "The package came damaged",
        "The tracking number shows nothing",
        "Do you deliver to Norway?",
    ],
}
NEW = {
    "You took the money from my card two times": "billing",
    "The program shuts down with an error at startup": "bugs",
    "When will my package be delivered?": "shipping",
}
FOREIGN = "Who painted the Mona Lisa?"


def desks(**descriptions):
    return {
        label: agentlab.step(str, description=descriptions.get(label, ""))
        for label in [*EXAMPLES, *descriptions]
    }


def router(examples=EXAMPLES, **options):
    return Router(desks(), examples=examples, **options)


def routes(router, texts=NEW):
    return {text: router.run(text, raises=False).route for text in texts}


def decision(result):
    return result.record.children[0]


def table(examples=EXAMPLES):
    return pandas.DataFrame(
        [(t, label) for label, texts in examples.items() for t in texts], columns=["text", "route"]
    )


def test_examples_decide_whatever_the_chat_model_and_the_record_says_why(tmp_path):
    asked = []
    with configure(model=Scripted(asked.append)):
        assert routes(router()) == NEW
        result = router().run("When will my package be delivered?")
    assert not asked
    assert result.usage.cost == 0
    result.save(tmp_path / "run.json")
    marks = decision(agentlab.load(tmp_path / "run.json")).marks
    assert marks.scores["shipping"] > marks.threshold > marks.scores["billing"]
    assert [label for _, label, _ in marks.nearest] == ["shipping"] * 3
    assert marks.nearest[0][0] in result._repr_html_()
    assert "The page will not load" not in (tmp_path / "run.json").read_text()


def test_what_is_unlike_every_route_is_refused():
    with pytest.raises(RoutingError, match="No route fits"):
        router().run(FOREIGN)
    assert router(default="bugs").run(FOREIGN).route == "bugs"
    assert Router(desks(other="Anything else"), examples=EXAMPLES).run(FOREIGN).route == "other"
    assert router(threshold=-1).run(FOREIGN).route in EXAMPLES


def test_examples_for_nobody_refuse_what_is_near_a_route():
    text = "Can you deliver a pizza to my address?"
    assert router().run(text).route == "shipping"
    taught = router({**EXAMPLES, "nobody": ["Deliver a pizza to me", "I want a pizza delivery"]})
    assert routes(taught, [text, *NEW]) == {text: None, **NEW}


def test_only_unclear_messages_go_to_the_model():
    asked = []
    careful = router(model=Scripted(lambda messages: asked.append(messages[-1]["content"]) or "bugs"))
    assert routes(careful) == NEW
    result = careful.run(FOREIGN)
    assert (asked, result.route, decision(result).marks.handed_over) == ([FOREIGN], "bugs", True)
    assert "So the model was asked" in result._repr_html_()
    both = "The app crashes and I was charged twice"
    careful.run(both)
    assert asked == [FOREIGN, both]


def test_one_example_a_route_and_a_route_with_none():
    assert routes(router({label: texts[0] for label, texts in EXAMPLES.items()})) == NEW
    wider = Router(desks(jobs="Vacancies, internships and job applications"), examples=EXAMPLES)
    wanted = {**NEW, "How do I apply for an internship?": "jobs", FOREIGN: None}
    assert routes(wider, wanted) == wanted


def clusters(counts, seed):
    """Unit vectors around one direction for each label, as far apart as the texts of a route are."""
    directions = numpy.random.default_rng(0).normal(size=(len(counts), 96))
    labels = numpy.repeat(range(len(counts)), counts)
    vectors = directions[labels] + 1.5 * numpy.random.default_rng(seed).normal(size=(len(labels), 96))
    ranks = numpy.concatenate([numpy.arange(1, count + 1) for count in counts])
    return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True), labels, ranks


def shares_taken(fitted, routes):
    vectors, labels, _ = clusters([100] * (routes + 1), seed=2)  # the last cluster is no route's
    scores = numpy.array([fitted.judge(vector, 3)[0] for vector in vectors])
    chosen = numpy.where(scores.max(axis=1) >= fitted.threshold, scores.argmax(axis=1), routes)
    return [(chosen[labels == label] == label).mean() for label in range(routes + 1)]


@pytest.mark.parametrize("centres", [2000, 150])
def test_a_route_with_few_examples_holds_its_own_beside_routes_with_many(monkeypatch, centres):
    monkeypatch.setattr(classifier, "_CENTRES", centres)
    monkeypatch.setattr(classifier, "_CHUNK", 128)
    assert min(shares_taken(Classifier(*clusters([400, 300, 5], seed=1), 3), 3)) >= 0.8


def test_the_threshold_is_that_of_leaving_each_example_out():
    vectors, labels, ranks = clusters([20, 20, 20], seed=1)
    kernel, targets = numpy.exp(3 * (vectors @ vectors.T - 1)), numpy.eye(3)[labels]
    best = []
    for row in range(60):
        rest = numpy.arange(60) != row
        weights = numpy.linalg.solve(kernel[rest][:, rest] + 0.1 * numpy.eye(59), targets[rest])
        best.append((kernel[row, rest] @ weights).max())
    assert Classifier(vectors, labels, ranks, 3).threshold == pytest.approx(
        numpy.quantile(best, 0.05), abs=1e-3
    )


def test_near_copies_do_not_make_it_refuse_everything():
    copies = {
        label: [f"{text}{end}" for text in texts for end in (" now", " now!", " now.")]
        for label, texts in EXAMPLES.items()
    }
    assert routes(router(copies)) == NEW


def test_an_untidy_table_gives_the_same_router():
    untidy = pandas.concat(
        [table(), table()[:3], pandas.DataFrame({"text": [None, " "], "route": [None, "bugs"]})]
    )
    untidy = untidy.assign(route=" " + untidy.route.str.title()).rename(columns={"text": "Text "})[::-1]
    text = next(iter(NEW))
    assert decision(router(untidy).run(text)).marks == decision(router().run(text)).marks
    numbered = pandas.DataFrame({"text": ["refund me", "it crashes", None], "route": [1, 2, None]})
    assert Router({1: str, 2: str}, examples=numbered).run("The app crashed").route == 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (
            {"examples": {"biling": ["Refund me"]}},
            "'biling' of the example 'Refund me' is none of billing, bugs",
        ),
        ({"examples": {"billing": ["Help me"], "nobody": ["help  ME"]}}, "under both 'billing' and 'nobody'"),
        (
            {"examples": pandas.DataFrame({"text": ["a", "b"], "route": ["bugs", None]})},
            "'b' in row 1 has no route",
        ),
        ({"examples": pandas.DataFrame({"text;route": ["a;bugs"]})}, r"this one has \['text;route'\]"),
        ({"examples": pandas.DataFrame({"text": [None], "route": ["bugs"]})}, "has no text in it"),
        ({"examples": "examples.csv"}, "pandas.read_csv"),
        ({"examples": {"bugs": 3}}, "must be a list of texts"),
        ({"examples": {"bugs": map(str, range(100_001))}}, "over 100,000 examples"),
        ({"examples": {"bugs": [" ", None, pandas.NA, numpy.nan]}, "threshold": 0.4}, "this one has none"),
        ({"threshold": "high"}, "must be a number"),
        ({"embedder": len}, "must be a name"),
        ({"classifier": len}, "classifier of your own"),
    ],
)
def test_mistakes_are_refused_when_it_is_built(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        router(**options)


@pytest.mark.parametrize(
    ("billing", "bugs", "complaint"),
    [
        ("ค่าบริการ", "แอปพัง", "cannot read the examples of 'billing'.*multilingual"),
        ("我被收了两次费", "应用崩溃了", "cannot read the examples of 'billing'.*multilingual"),
        ("Dear team, " * 100 + "refund me", "Dear team, " * 100 + "it crashes", "reads only the start"),
    ],
    ids=["thai", "chinese", "long"],
)
def test_examples_that_look_alike_to_the_embedder_are_refused(billing, bugs, complaint):
    with pytest.raises(ModelError, match=complaint):
        router({"billing": [billing], "bugs": [bugs]}, default="shipping").run(bugs)


def test_a_few_unknown_letters_do_no_harm():
    assert routes(router({**EXAMPLES, "bugs": [*EXAMPLES["bugs"], "💥", "It broke 😡"]})) == NEW


def test_among_many_examples_each_is_still_its_own_nearest(monkeypatch):
    vectors, labels, ranks = clusters([300, 300], seed=1)
    exact = Classifier(vectors, labels, ranks, 2)
    monkeypatch.setattr(classifier, "_SEARCHED_IN_FULL", 100)
    monkeypatch.setattr(classifier, "_SHORT_LIST", 60)
    quick = Classifier(vectors, labels, ranks, 2)
    assert [quick.judge(vector, 1)[1][0][0] for vector in vectors] == list(range(600))
    new = clusters([50, 50], seed=2)[0]
    assert sum(quick.judge(each, 1)[1][0][0] == exact.judge(each, 1)[1][0][0] for each in new) >= 95


def test_decisions_replay_without_the_embedder_and_changed_examples_miss(tmp_path):
    cache = tmp_path / "cache.jsonl"
    with configure(cache=cache):
        routes(router())
    assert "The page will not load" not in cache.read_text()
    (tmp_path / "router").write_bytes(pickle.dumps(router()))
    done = python(f"""
        import pickle, sys, agentlab
        agentlab.configure(cache={str(cache)!r}, cache_mode="replay")
        router = pickle.loads(open({str(tmp_path / "router")!r}, "rb").read())
        print([router.run(text).route for text in {list(NEW)}], "onnxruntime" in sys.modules)
    """)
    assert done.stdout.strip() == f"{list(NEW.values())} False", done.stderr
    changed = (
        router({**EXAMPLES, "bugs": EXAMPLES["bugs"][1:]}),
        Router(desks(bugs="Faults"), examples=EXAMPLES),
    )
    for each in changed:
        with configure(cache=cache, cache_mode="replay"), pytest.raises(CacheMissError, match="digest"):
            each.run(next(iter(NEW)))


def test_a_rerun_reuses_the_decision_until_the_examples_change():
    result = router().run(next(iter(NEW)))
    again = router().rerun(result)
    assert (again.usage.calls, again.route) == (0, "billing")
    assert decision(again).marks.nearest == decision(result).marks.nearest
    assert router({**EXAMPLES, "bugs": [next(iter(NEW))]}).rerun(result).route == "bugs"


def test_a_message_with_files_goes_by_its_words_and_then_by_its_documents():
    letter = File(b"Dear team, my card was charged twice. Please refund the payment.", name="letter.txt")
    got = []
    mail = Router({**desks(), "billing": got.append, "shipping": got.append}, examples=EXAMPLES)
    inputs = [letter, ["Have a look.", letter], ["When will my package be delivered?", letter]]
    assert [mail.run(each).route for each in inputs] == ["billing", "billing", "shipping"]
    assert got == inputs
    described = Router(desks(billing="Refunds and payments", shipping="Package delivery"))
    assert [described.run(each).route for each in inputs[::2]] == ["billing", "shipping"]


def test_an_image_alone_needs_a_model_that_sees():
    from PIL import Image

    image, seen = Image.new("RGB", (4, 4)), []
    with pytest.raises(RoutingError, match="no text to compare"):
        router().run(image)
    sighted = router(model=Scripted(lambda messages: seen.append(messages[-1]["content"]) or "bugs"))
    assert sighted.run(image).route == "bugs"
    assert [part["type"] for part in seen[0]] == ["image_url"]


def test_a_session_picks_speakers_from_examples():
    agents = [says(name) for name in EXAMPLES]
    session = Session(agents, OrchestrationAgent(examples=EXAMPLES))
    assert [session.broadcast(text).responder for text in [*NEW, "Why?", FOREIGN]] == [
        *NEW.values(),
        "shipping",
        None,
    ]
    with pytest.raises(ValueError, match=r"'shipping' .* is none of billing, bugs"):
        Session(agents[:2], OrchestrationAgent(examples=EXAMPLES))


def test_the_report_warns_of_rows_that_are_examples_and_its_misses_can_be_taught():
    rows = [("where is my  PARCEL?", "shipping"), (FOREIGN, "bugs"), ("Deliver a pizza to my address", None)]
    with pytest.warns(UserWarning, match="1 of the 3 messages are among the router's examples"):
        report = evaluate_routing(router(default=len), pandas.DataFrame(rows, columns=["input", "expected"]))
    assert "among the router's examples" in repr(report)
    assert report.misrouted.expected.tolist() == ["bugs", "default"]
    assert routes(router(report.misrouted), dict(rows[1:])) == dict(rows[1:])
    joined, wanted = pandas.concat([table(), report.misrouted]), {**NEW, **dict(rows[1:])}
    assert routes(router(joined), wanted) == wanted


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_threshold_plot_agrees_with_routers_that_have_that_threshold():
    data = pandas.DataFrame(
        [*NEW.items(), (FOREIGN, None), ("Order a pizza", None)], columns=["input", "expected"]
    )
    right, _, refused, _ = evaluate_routing(router(), data).plot_threshold().lines
    for point in (20, 70, 150, 199):
        summary = evaluate_routing(router(threshold=right.get_xdata()[point]), data).summary
        assert [right.get_ydata()[point], refused.get_ydata()[point]] == summary.accuracy[1:].tolist()


def test_the_lab_learns_an_example_and_shows_what_else_moved():
    original = router()
    lab = RoutingLab(original, "Who painted the Last Supper?")
    assert "No route reached the threshold" in lab.widget.outcome
    lab.route("Where is my package?")
    assert "Where is my parcel?" in lab.widget.outcome
    lab.teach(FOREIGN, "billing")
    lab.teach(FOREIGN, "bugs")
    assert "1 of 2 earlier messages moved" in lab.widget.outcome
    assert "billing → <b>bugs</b>" in lab.widget.outcome
    assert lab.examples == {**EXAMPLES, "bugs": [*EXAMPLES["bugs"], FOREIGN]}
    assert [routes(each, [FOREIGN])[FOREIGN] for each in (lab.router, original)] == ["bugs", None]
    with pytest.raises(ValueError, match="'bgs'"):
        lab.teach("Anything", "bgs")


@pytest.mark.parametrize("taught", ["billing", "bugs"])
def test_where_a_description_decided_the_reason_names_no_example(taught):
    routes = [Agent("billing", "invoices and refunds"), Agent("bugs", "crashes and error messages")]
    lab = RoutingLab(Router(routes))
    lab.teach("Who painted the Mona Lisa?", taught)
    lab.route("It crashes with an error message")
    reason = lab.widget.outcome.partition("<table")[0]
    assert "bugs scored" in reason
    assert "Its description is nearer than any example." in reason
    assert "Mona Lisa" not in reason


def test_weights_without_an_onnx_file_give_the_same_vectors():
    converted, plain = Encoder(hub.EMBEDDER), Encoder("local/sentence-transformers/all-MiniLM-L6-v2")
    for text in (FOREIGN, "word " * 400):
        assert converted.embed(text)[0] @ plain.embed(text)[0] > 0.9999


def test_a_multilingual_embedder_routes_other_languages():
    messages = {
        "Mir wurde der Betrag zweimal abgebucht": "billing",
        "L'application affiche une erreur au démarrage": "bugs",
        "我的包裹在哪里？": "shipping",
        "¿Quién pintó la Mona Lisa?": None,
    }
    worldly = router(embedder="local/sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    assert routes(worldly, messages) == messages


@pytest.fixture
def provider():
    """OpenAI's embeddings API on loopback. A vector counts the text's words; `statuses` go first."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            status = server.statuses.pop() if server.statuses else 200
            server.texts += texts * (status == 200)
            counts = [
                numpy.bincount([zlib.crc32(w.encode()) % 512 for w in t.split()], minlength=512)
                for t in texts
            ]
            data = [
                {"object": "embedding", "index": n, "embedding": (c * 1.0).tolist()}
                for n, c in enumerate(counts)
            ]
            usage = {"prompt_tokens": len(texts), "total_tokens": len(texts)}
            body = json.dumps({"object": "list", "model": "m", "data": data, "usage": usage}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.texts, server.statuses = [], []
    server.options = {
        "embedder": "openai/text-embedding-3-small",
        "api_base": f"http://127.0.0.1:{server.server_port}/v1",
        "api_key": "sk-loopback-0123456789",
    }
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_provider_embeds_each_example_once_and_its_tokens_are_counted(provider):
    messages = [f"The app crashes when I open file {number}" for number in range(8)]
    provider.statuses = [429]
    result = agentlab.MapReduce(router(**provider.options), list).run(messages)
    assert set(result.items.route) == {"bugs"}
    assert len(provider.texts) == len(set(provider.texts)) == result.usage.tokens_in
    assert result.usage.cost == pytest.approx(len(provider.texts) * 2e-8)
    provider.texts.clear()
    router({**EXAMPLES, "nobody": [FOREIGN]}, **provider.options).run(messages[0])
    assert provider.texts == [FOREIGN, messages[0]]


def test_a_provider_is_not_paid_past_the_budget_and_its_refusal_is_clear(provider):
    with pytest.raises(BudgetError):
        router(**provider.options).run("Hello", budget=Budget(calls=0))
    assert not provider.texts
    provider.statuses = [401]
    with pytest.raises(ModelError, match="401") as caught:
        router(**provider.options).run("Hello")
    assert "sk-loopback" not in str(caught.value)
