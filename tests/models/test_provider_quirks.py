"""Schemas that providers refuse, and what they report beside a reply."""

import json

import jsonschema
import pytest
from json_server import serve
from loopback import BACKENDS, Answer, run

from agentlab import Agent, Endpoint, Tool
from agentlab.models.failures import is_overflow

TEXT = {"type": "string"}
BY_ID = {"properties": {"by": {"const": "id"}, "id": TEXT}, "required": ["by", "id"]}
BY_URL = {"properties": {"by": {"const": "url"}, "url": TEXT}, "required": ["by", "url"]}
DEFINED = {"$defs": {"id": BY_ID, "url": BY_URL}}
ROOTS = {
    "oneOf": {
        "properties": {"id": TEXT, "url": TEXT},
        "oneOf": [{"required": ["id"]}, {"required": ["url"]}],
    },
    "anyOf": {"anyOf": [BY_ID, BY_URL]},
    "references": {"oneOf": [{"$ref": "#/$defs/id"}, {"$ref": "#/$defs/url"}], **DEFINED},
    "allOf": {"allOf": [{"$ref": "#/$defs/id"}, {"properties": {"note": TEXT}}], **DEFINED},
    "$ref": {"$ref": "#/$defs/id", **DEFINED},
    "not": {"properties": {"id": TEXT}, "not": {"maxProperties": 0}},
}


def sent_schema(server, schema, backend="endpoint"):
    tool = Tool(lambda **_: "Found.", name="get", parameters={"type": "object"} | schema)
    result = Agent("a", tools=[tool], **server.model(backend)).run("q")
    (sent,) = server.requests[0].body["tools"]
    return sent.get("input_schema") or sent["function"]["parameters"], result


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("schema", ROOTS.values(), ids=ROOTS)
def test_a_tools_root_is_a_plain_object_and_its_rule_still_holds(server, backend, schema):
    good = {"by": "id", "id": "7"}
    server.play(Answer(None, tools=[("get", good), ("get", {})]), "Done.")
    sent, result = sent_schema(server, schema, backend)
    assert not sent.keys() & {"oneOf", "anyOf", "allOf", "not", "$ref"}
    assert sent["properties"]["id"] == TEXT
    jsonschema.validate(good, sent)
    assert list(result.transcript.status[1:]) == ["ok", "failed"]


def test_each_branch_can_still_be_chosen_and_the_model_is_told_the_rule(server):
    sent, _ = sent_schema(server, ROOTS["anyOf"])
    jsonschema.validate({"by": "url", "url": "x"}, sent)
    assert sent["required"] == ["by"]
    assert json.dumps(BY_URL) in sent["description"]


@pytest.mark.parametrize(
    ("given", "items"),
    [
        ({"type": ["array", "null"]}, {}),
        ({"type": "array", "items": True}, {}),
        ({"type": ["null", "array"], "prefixItems": [TEXT, TEXT]}, TEXT),
    ],
)
def test_every_array_has_items(server, given, items):
    sent, _ = sent_schema(server, {"properties": {"a": given, "b": {"anyOf": [given, TEXT]}}})
    assert sent["properties"]["a"]["items"] == sent["properties"]["b"]["anyOf"][0]["items"] == items


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.25}, 0.25),
        ({"cost": 0}, 0),
        ({"cost": {"request_cost": 0.1, "total_cost": 0.5}}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.25),
        ({"cost": 0.25, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.25}}, 0.25),
        *(({"cost": odd}, None) for odd in (None, "free", -1, True, float("nan"))),
    ],
)
def test_a_reported_cost_is_recorded(server, reported, cost, watched):
    server.play(Answer("Hi.", usage={"prompt_tokens": 5, "completion_tokens": 1} | reported))
    assert run(Agent("a", **server.model()), watched=watched).usage.cost == cost


def test_a_given_price_goes_before_a_reported_cost(server):
    server.play(Answer("Hi.", usage={"prompt_tokens": 5, "completion_tokens": 1, "cost": 0.25}))
    agent = Agent("a", input_cost_per_token=1, output_cost_per_token=2, **server.model())
    assert agent.run("q").usage.cost == 7


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("backend", ["endpoint", "gemini/gemini-2.5-flash"])
@pytest.mark.parametrize(
    "reason", ["UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE"]
)
def test_a_reply_that_gemini_gave_up_is_asked_again(server, backend, reason, watched):
    server.play(Answer("Let me", finish=reason), "Lima.")
    assert run(Agent("a", **server.model(backend)), watched=watched).output == "Lima."


def chat(tokens_in=5, **choice):
    return {
        "choices": [{"message": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"} | choice],
        "usage": {"prompt_tokens": tokens_in, "completion_tokens": 1},
    }


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"native_finish_reason": "UNEXPECTED_TOOL_CALL"}, "gave up"),
        ({"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}, "gave up"),
        ({"finish_reason": "RECITATION"}, "content filter"),
    ],
)
def test_a_gateway_does_not_hide_why_a_reply_ended(choice, words):
    with serve(lambda _: (200, chat(**choice))) as (url, _):
        assert words in str(Agent("a", model=Endpoint(url, "m"), num_retries=0).run("q", raises=False).error)


def test_ollama_is_told_to_keep_the_whole_prompt():
    reply = {"model": "m", "message": {"role": "assistant", "content": "Hi."}, "done": True}
    with serve(lambda _: (200, reply | {"prompt_eval_count": 5, "eval_count": 1})) as (url, seen):
        Agent("a", model="ollama/m", api_base=url).run("Hello")
    assert (seen[-1].get("truncate"), seen[-1].get("shift")) == (False, False)


@pytest.mark.parametrize(("words", "cut"), [(3000, False), (9000, True)])
def test_a_prompt_that_ollama_cut_behind_a_gateway_fails_and_is_counted(words, cut):
    reply = chat(tokens_in=4096) | {"system_fingerprint": "fp_ollama"}
    with serve(lambda request: (200, reply) if "/v1/" in request.path else (404,)) as (url, _):
        result = Agent("a", model=Endpoint(f"{url}/v1", "m")).run("word " * words, raises=False)
    assert (is_overflow(result.error), result.usage.tokens_in) == (cut, 4096)
