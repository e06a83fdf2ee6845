"""Spans as they arrive over OTLP at a receiver on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import boom, hang, says
from loopback import KEY, Answer
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExporter

import agentlab
from agentlab import Agent, Endpoint, MapReduce, MoA, Model, Reply, Router


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def export():
    """Gives the spans that arrive for a result."""
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{receiver.server_port}/v1/traces", timeout=60)
    provider.add_span_processor(BatchSpanProcessor(exporter))

    def spans_of(result, **options):
        receiver.spans = []
        result.to_otel(provider, **options)
        provider.force_flush()
        return receiver.spans

    yield spans_of
    provider.shutdown()
    receiver.shutdown()
    receiver.server_close()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def tokens(spans):
    return sum(attributes(span).get("gen_ai.usage.output_tokens", 0) for span in spans)


def stock(item: str) -> str:
    return f"private count of {item}"


@pytest.fixture
def result(server):
    server.play(
        Answer(status=503), Answer(None, tools=[("stock", {"item": "private bolts"})]), "private reply"
    )
    clerk = Agent("clerk", "private rules", tools=[stock], **server.model())
    team = MoA(
        proposers=[clerk, says("down", OSError("private cause"))], aggregator=says("editor"), min_success=1
    )
    return team.run(f"private question {KEY}")


def test_the_tree_times_and_tokens_are_the_records(result, export, tmp_path):
    result.save(tmp_path / "run.json")
    for each in (result, agentlab.load(tmp_path / "run.json")):
        spans = export(each)
        by_id, named = {span.span_id: span for span in spans}, {span.name: span for span in spans}
        clerk = named["invoke_agent clerk"]
        below = [span for span in spans if span.parent_span_id == clerk.span_id]
        assert [span.name for span in below] == ["chat test-model"] * 3 + ["execute_tool stock"]
        assert [attributes(span).get("http.response.status_code") for span in below] == [503, 200, 200, None]
        assert [span.name for span in spans if span.parent_span_id not in by_id] == ["invoke_workflow MoA"]
        assert len({span.trace_id for span in spans}) == 1
        assert tokens(spans) == result.usage.tokens_out == 14
        recorded = result.call("clerk")
        assert clerk.start_time_unix_nano / 1e9 == pytest.approx(
            recorded.started_at.timestamp(), abs=1e-3, rel=0
        )
        seconds = (clerk.end_time_unix_nano - clerk.start_time_unix_nano) / 1e9
        assert seconds == pytest.approx(recorded.seconds, abs=1e-3)
        down = named["invoke_agent down"]
        assert (down.status.code, attributes(down)["error.type"]) == (
            down.status.STATUS_CODE_ERROR,
            "OSError",
        )


def test_content_goes_out_only_on_request(result, export):
    assert "private" not in str(export(result))
    spans = export(result, content=True)
    assert KEY not in str(spans)
    assert "private cause" in str(spans)
    last = attributes([span for span in spans if span.name == "chat test-model"][-1])
    messages = json.loads(last["gen_ai.input.messages"])
    assert [part["type"] for each in messages for part in each["parts"]] == [
        "text", "text", "tool_call", "tool_call_response",
    ]  # fmt: skip
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"] == [
        {"type": "text", "content": "private reply"}
    ]


def test_a_reply_that_calls_a_tool_is_no_text(result, export):
    asking = attributes([span for span in export(result, content=True) if span.name == "chat test-model"][1])
    (reply,) = json.loads(asking["gen_ai.output.messages"])
    assert (
        reply["finish_reason"]
        == asking["gen_ai.response.finish_reasons"].values[0].string_value
        == "tool_call"
    )
    assert [(part["type"], part["name"], part["arguments"]) for part in reply["parts"]] == [
        ("tool_call", "stock", {"item": "private bolts"})
    ]


class Own(Model):
    name = "team/tuned"

    async def complete(self, request, on_text):
        return Reply("ok")


def served(spans):
    keys = ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model")
    return [tuple(map(each.get, keys)) for each in map(attributes, spans) if "gen_ai.provider.name" in each]


def test_agents_and_requests_name_the_provider_and_the_whole_model(server, export, tmp_path):
    url, llama = server.model()["model"].base_url, "meta-llama/Llama-3.1-8B"
    through_litellm = {"api_base": url, "api_key": KEY}
    for options, provider, model in [
        ({"model": Endpoint(url, llama)}, "openai_compatible", llama),
        ({"model": Endpoint(url, "openai/gpt-oss-20b")}, "openai_compatible", "openai/gpt-oss-20b"),
        ({"model": f"openai/{llama}", **through_litellm}, "openai", llama),
        ({"model": "gpt-4o-mini", **through_litellm}, "openai", "gpt-4o-mini"),
        ({"model": Own()}, "unknown", "team/tuned"),
    ]:
        Agent("a", **options).run("Hello").save(tmp_path / "run.json")
        spans = export(agentlab.load(tmp_path / "run.json"))
        assert served(spans) == [("invoke_agent", provider, model), ("chat", provider, model)]


@pytest.mark.parametrize(
    ("name", "expected"), [("ollama/phi", ("ollama", "phi")), ("a/b", ("unknown", "a/b"))]
)
def test_a_record_without_providers_goes_by_well_known_prefixes(name, expected, export):
    result = says("a").run("q")
    (exchange,) = result.record.exchanges
    result.record.model, exchange.model, exchange.provider = name, None, None
    assert served(export(result))[-1] == ("chat", *expected)


@pytest.mark.model
def test_an_embedding_is_no_chat_even_where_a_model_takes_over(export, tmp_path):
    examples = {"str": ["I was charged twice"], "len": ["The app crashes"]}
    router = Router([str, len], examples=examples, model=agentlab.Scripted("len"))
    router.run("Who painted the Mona Lisa?").save(tmp_path / "run.json")
    spans = export(agentlab.load(tmp_path / "run.json"), content=True)
    assert served(spans) == [
        ("embeddings", "local", "Xenova/all-MiniLM-L6-v2"),
        ("chat", "scripted", "scripted"),
    ]
    (embedding,) = [attributes(span) for span in spans if span.name.startswith("embeddings ")]
    assert embedding["agentlab.input"] == "Who painted the Mona Lisa?"
    assert (
        not {"gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.usage.output_tokens"}
        & embedding.keys()
    )


def test_a_replay_counts_no_tokens(server, export, tmp_path):
    agent = Agent("a", **server.model())
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        assert [tokens(export(agent.run("q"))) for _ in range(2)] == [7, 0]


def test_reported_usage_is_counted(export):
    assert tokens(export(agentlab.step(lambda _: agentlab.report_usage(3, 4)).run("q"))) == 4


def test_a_lost_quorum_and_half_a_character(export):
    lost = MoA(proposers=[boom, hang], aggregator=str, min_success=1, timeout=0.05).run(
        "\ud83d", raises=False
    )
    errors = {span.name: attributes(span).get("error.type") for span in export(lost, content=True)}
    assert (errors["invoke_workflow MoA"], errors["hang"]) == ("QuorumError", "TimeoutError")


def test_no_span_of_a_large_run_is_dropped(export):
    result = MapReduce(says("a")).run(["q"] * 2000)
    assert sum(span.name == "invoke_agent a" for span in export(result)) == 2000


def test_a_failing_exporter_does_not_fail_the_run():
    tried = []

    class Broken(SpanExporter):
        def export(self, spans):
            tried.extend(spans)
            raise ConnectionError("the collector is down")

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(Broken()))
    with agentlab.configure(on_result=lambda result: result.to_otel(provider)):
        assert says("a").run("q").output == "a says"
    assert tried


def test_without_a_provider_it_says_so():
    with pytest.warns(UserWarning, match="no tracer provider"):
        says("a").run("q").to_otel()
