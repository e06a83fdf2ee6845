"""Replies and errors as providers really send them: over HTTP, whole and streamed, directly and through litellm."""

import base64
import io
import json
import random
from typing import Literal

import pytest
from loopback import Answer, run
from PIL import Image
from pydantic import BaseModel

import agentlab
from agentlab import Agent, Budget, BudgetError, Chain, File, ModelError
from agentlab.models.failures import is_overflow

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer", "ignore:Items .* on TypedDict")

NOW = {"Retry-After": "0"}
GEMINI = "gemini/gemini-2.5-pro"
CALL = [("add", {"a": 2, "b": 3})]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def watched(request):
    return request.param


@pytest.fixture
def ask(server, watched):
    def ask(backend, input="q", **options):
        return run(Agent("a", **server.model(backend), **options), input, watched=watched)

    return ask


directly_and_not = pytest.mark.parametrize("backend", ["endpoint", "openai"])
# litellm reads these through the OpenAI SDK, and through two handlers of its own.
openai_format = pytest.mark.parametrize(
    "backend", ["endpoint", "openai", "deepseek/deepseek-chat", "openrouter/a/b"]
)


@pytest.mark.parametrize("backend", ["endpoint", "openai", "deepseek/deepseek-chat"])
def test_reasoning_goes_back_with_the_tool_call(server, ask, backend):
    server.play(Answer(None, CALL, fields={"reasoning_content": "Sum them up."}), "5")
    assert ask(backend, tools=[add]).output == "5"
    assert server.requests[1].messages[-2]["reasoning_content"] == "Sum them up."


@pytest.mark.parametrize("backend", ["endpoint", "openai", "openrouter/a/b"])
def test_openrouters_reasoning_details_go_back(server, ask, backend):
    details = [
        {"type": "reasoning.text", "text": "Sum them up.", "signature": "c2ln", "index": 0},
        {"type": "reasoning.encrypted", "data": "b25l", "id": "id0", "index": 1},
    ]
    server.play(Answer(None, CALL, fields={"reasoning_details": details}), "5")
    ask(backend, tools=[add])
    assert server.requests[1].messages[-2]["reasoning_details"] == details


@directly_and_not
def test_a_thought_signature_goes_back_with_the_tool_call(server, ask, backend):
    extra = {"google": {"thought_signature": "c2lnbmVk"}}
    server.play(Answer(None, CALL, call_fields={"extra_content": extra}), "5")
    ask(backend, tools=[add])
    assert server.requests[1].messages[-2]["tool_calls"][0]["extra_content"] == extra


def test_geminis_own_signature_goes_back(server, ask):
    server.play(Answer(None, CALL, call_fields={"thoughtSignature": "c2lnbmVk"}), "5")
    assert ask(GEMINI, tools=[add]).output == "5"
    assert [part.get("thoughtSignature") for part in server.requests[1].messages[-2]["parts"]] == ["c2lnbmVk"]


def test_anthropics_thinking_blocks_go_back(server, ask):
    blocks = [
        {"type": "thinking", "thinking": "Sum them up.", "signature": "b25l"},
        {"type": "redacted_thinking", "data": "aGlkZGVu"},
        {"type": "thinking", "thinking": "Use the tool.", "signature": "dHdv"},
    ]
    server.play(Answer(None, CALL, fields={"blocks": blocks}), "5")
    ask("anthropic", tools=[add], thinking={"type": "enabled", "budget_tokens": 1024})
    assert server.requests[1].messages[-2]["content"][:-1] == blocks


@directly_and_not
def test_a_server_that_refuses_its_own_reasoning_gets_none(server, ask, backend):
    def reply(seen):
        if any("reasoning_content" in message for message in seen.messages):
            return Answer("property 'reasoning_content' is unsupported", status=400)
        return "5" if seen.last == "5" else Answer(None, CALL, fields={"reasoning_content": "Sum."})

    server.reply = reply
    assert [ask(backend, tools=[add]).output for _ in range(2)] == ["5", "5"]
    assert len(server.requests) == 3 + 2


@openai_format
def test_a_refusal_is_reported_counted_and_not_retried(server, ask, backend):
    server.play(Answer(None, fields={"refusal": "I will not write that letter."}))
    result = ask(backend)
    assert str(result.error).endswith("refused to answer: I will not write that letter.")
    assert (len(server.requests), result.usage.tokens_out) == (1, 7)


@pytest.mark.parametrize("backend", ["endpoint", "openai", "deepseek/deepseek-chat", "mistral/mistral-small"])
@pytest.mark.parametrize("reason", ["error", "abort", "insufficient_system_resource"])
def test_a_reply_that_the_server_gave_up_on_is_no_answer(server, ask, backend, reason, tmp_path):
    server.play(Answer("half of an", finish=reason), "the whole")
    with agentlab.configure(cache=tmp_path / "cache.jsonl", retries=0):
        failed, again = ask(backend), ask(backend)
    assert (failed.error.retryable, again.output) == (True, "the whole")


@openai_format
def test_model_length_is_a_cut(server, ask, backend):
    server.play(Answer("and so", finish="model_length"))
    assert ask(backend).truncated == ["1"]


@directly_and_not
def test_reasoning_tokens_count_once_wherever_they_are_reported(server, ask, backend):
    details = {
        "prompt_tokens": 11,
        "total_tokens": 5016,
        "completion_tokens_details": {"reasoning_tokens": 5000},
    }
    for completion in (5, 5005):
        server.play(Answer("ok", usage=details | {"completion_tokens": completion}))
        assert ask(backend).usage.tokens_out == 5005


def _openai_usage(prompt, written, cached):
    counts = {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written}
    return counts | {"prompt_tokens_details": {"cached_tokens": cached}}


USAGE = {
    "endpoint": _openai_usage,
    "openai/gpt-4.1": _openai_usage,
    "perplexity/sonar": lambda *counts: (
        _openai_usage(*counts) | {"cost": {"total_cost": 0.005 + counts[0] / 1e6}}
    ),
    "anthropic": lambda prompt, written, cached: {
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": written,
    },
    GEMINI: lambda prompt, written, cached: {
        "promptTokenCount": prompt,
        "candidatesTokenCount": written,
        "cachedContentTokenCount": cached,
        "totalTokenCount": prompt + written,
    },
}


@pytest.mark.parametrize(
    ("backend", "counts", "cost"),
    [("openai/gpt-4.1", (100_000, 100, 99_000), 0.0523), (GEMINI, (300_000, 1000, 0), 0.765)],
)
def test_cached_and_long_prompts_have_their_own_price(server, ask, backend, counts, cost):
    server.play(Answer("ok", usage=USAGE[backend](*counts)))
    assert ask(backend).usage.cost == pytest.approx(cost)


def test_a_fee_for_each_request_counts_against_the_budget(server, watched):
    server.play(Answer("ok", usage=USAGE["perplexity/sonar"](11, 7, 0)))
    chain = Chain([Agent("a", **server.model("perplexity/sonar"))] * 9)
    result = run(chain, watched=watched, budget=Budget(cost=0.01))
    assert (type(result.error), len(server.requests)) == (BudgetError, 2)


@pytest.mark.parametrize("backend", USAGE)
def test_watching_changes_neither_the_output_nor_the_cost(server, backend):
    rng = random.Random(backend)
    words = [
        "tide",
        "潮汐",
        "naïve",
        "🌊",
        '"quoted"',
        "data:",
        "[DONE]",
        "{",
        "a\nb",
        "\\n",
        "<b>",
        "\u2028x",
    ]
    tools = [] if backend.startswith("perplexity") else [add]
    prices = {"input_cost_per_token": 1e-6, "output_cost_per_token": 3e-6} if backend == "endpoint" else {}
    agent = Agent("a", tools=tools, **server.model(backend), **prices)

    def draw(**given):
        prompt = rng.choice([20, 5000, 300_000])
        usage = USAGE[backend](prompt, rng.randint(1, 900), rng.choice([0, prompt // 2]))
        return Answer(" ".join(rng.choices(words, k=rng.randint(1, 8))), usage=usage, **given)

    for _ in range(8):
        calls = [("add", {"a": rng.randint(0, 99), "b": 1}) for _ in range(rng.randint(0, 3) * len(tools))]
        answers = [*([draw(tools=calls)] if calls else []), draw(cut=rng.random() < 0.3)]
        outcomes = []
        for watched in (False, True):
            server.play(*answers)
            result = run(agent, watched=watched)
            assert (result.output, server.requests[-1].stream) == (answers[-1].text, watched)
            spent = result.usage.tokens_in, result.usage.tokens_out, round(result.usage.cost, 10)
            outcomes.append((spent, result.truncated, list(result.transcript.output)))
        assert outcomes[0] == outcomes[1]


@directly_and_not
@pytest.mark.parametrize(
    "refusal",
    [Answer("Extra inputs are not permitted", status=422), Answer("Unknown: stream_options", status=400)],
)
def test_a_server_that_refuses_stream_options_can_be_watched(server, backend, refusal):
    server.reply = lambda seen: refusal if "stream_options" in seen.body else "fine"
    for _ in range(2):
        result = run(Agent("a", **server.model(backend)), watched=True, budget=Budget(calls=1))
        assert (result.output, result.usage.tokens_out, result.usage.calls) == ("fine", 7, 1)
    assert [seen.stream for seen in server.requests] == [True, False, False]


def test_a_server_that_counts_only_whole_replies_is_not_streamed_under_a_budget(server):
    server.reply = lambda seen: Answer("fine", usage={} if seen.stream else None)
    result = run(Chain([Agent("a", **server.model())] * 9), watched=True, budget=Budget(tokens=30))
    assert (type(result.error), len(server.requests)) == (BudgetError, 3)


@pytest.mark.parametrize("backend", ["endpoint", "openai", "openrouter/a/b"])
@pytest.mark.parametrize(
    ("status", "error", "remedy"),
    [
        (429, {"code": "insufficient_quota", "message": "You exceeded your current quota."}, "credit"),
        (403, {"code": 403, "message": "This model requires moderation. Your input was flagged."}, "reword"),
        (200, {"code": 402, "message": "Add more."}, "credit"),
        (200, {"code": 400, "message": "The maximum context length is 8192."}, "shorten"),
        (200, {"code": 400, "message": "No such parameter."}, "No such parameter"),
    ],
)
def test_what_cannot_pass_is_not_retried(server, ask, backend, status, error, remedy):
    server.play(Answer(status=status, error=error))
    failure = ask(backend).error
    assert (remedy in str(failure), "API key" in str(failure), len(server.requests)) == (True, False, 1)
    assert is_overflow(failure) == (remedy == "shorten")


@directly_and_not
@pytest.mark.parametrize(
    "fault",
    [
        Answer(
            "ThrottlingException: Too many tokens, please wait before trying again.", status=400, headers=NOW
        ),
        Answer("Too many tokens, please wait before trying again.", status=429, headers=NOW),
        Answer(error={"code": 502, "message": "The provider is down."}),
        Answer(error={"code": "server_error", "message": "Try again."}),
    ],
)
def test_what_can_pass_is_retryable_and_no_overflow(server, ask, backend, fault):
    server.play(fault)
    with agentlab.configure(retries=0):
        error = ask(backend).error
    assert (error.retryable, is_overflow(error)) == (True, False)


@pytest.mark.parametrize("backend", ["endpoint", "openai", GEMINI])
def test_the_pause_that_a_server_asks_for_is_read(server, ask, backend):
    delay = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "41.5s"}
    server.play(
        Answer("busy", status=429, headers={"retry-after-ms": "2500", "Retry-After": "3"}),
        Answer(status=429, error={"code": 429, "message": "Quota exceeded. " * 40, "details": [delay]}),
    )
    with agentlab.configure(retries=0):
        assert [ask(backend).error.retry_after for _ in range(2)] == [2.5, 41.5]


class Place(BaseModel):
    city: str | None


class Trip(BaseModel):
    stops: list[Place]
    pace: Literal["slow", "fast"]


class WithDefault(BaseModel):
    nights: int = 1


class WithDict(BaseModel):
    prices: dict[str, float]


@directly_and_not
def test_a_schema_is_strict_where_it_qualifies(server, backend):
    def sent(output_type, reply):
        server.play(reply)
        Agent("a", output_type=output_type, **server.model(backend)).run("q")
        return server.requests[-1].body["response_format"]["json_schema"]

    trip = sent(Trip, '{"stops": [], "pace": "slow"}')
    closed = [each["additionalProperties"] for each in (trip["schema"], trip["schema"]["$defs"]["Place"])]
    assert (trip["strict"], closed) == (True, [False, False])
    assert "additionalProperties" not in server.requests[0].system  # the prompt, and so the cache's key
    assert not sent(WithDefault, '{"nights": 2}')["strict"]
    assert not sent(WithDict, '{"prices": {"a": 1}}')["strict"]


@directly_and_not
def test_a_refused_schema_is_left_out_from_then_on(server, ask, backend, watched):
    refusal = Answer("response_format is unavailable", status=422)
    server.reply = lambda seen: refusal if "response_format" in seen.body else '{"city": "Lima"}'
    assert [ask(backend, output_type=Place).output.city for _ in range(2)] == ["Lima", "Lima"]
    assert (len(server.requests), server.requests[-1].stream) == (3 + watched, watched)


def test_a_bare_name_with_custom_llm_provider(server, watched):
    options = server.model("openai") | {"model": "house-model", "custom_llm_provider": "openai"}
    assert run(Agent("a", **options), watched=watched).output == "echo q"
    assert server.requests[0].body["model"] == "house-model"


def test_a_server_chosen_by_the_environment_has_its_own_cache_entries(server, monkeypatch, tmp_path):
    server.reply = lambda seen: seen.path
    agent = Agent("a", model="openai/gpt-4o-mini", api_key="none")
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        for name in ("one", "two", "one"):
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/{name}")
            assert agent.run("q").output == f"/{name}/chat/completions"
    assert len(server.requests) == 2


@pytest.fixture
def picture():
    png = io.BytesIO()
    Image.frombytes("RGB", (200, 200), random.Random(0).randbytes(120_000)).save(png, "PNG")
    return ["What is this?", File(png.getvalue(), name="noise.png")], base64.b64encode(
        png.getvalue()
    ).decode()


@pytest.mark.parametrize("backend", ["endpoint", "openai", "anthropic", GEMINI])
def test_an_image_goes_out_in_the_providers_format(server, ask, backend, picture):
    input, data = picture
    assert ask(backend, input).ok
    part = {
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        GEMINI: {"inline_data": {"mime_type": "image/png", "data": data}},
    }.get(backend, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}})
    assert part in server.requests[0].messages[-1]["content"]
    assert json.dumps(server.requests[0].body).count(data) == 1


def test_an_image_that_litellm_would_drop_is_an_error_and_nothing_is_sent(server, ask, picture):
    error = ask("deepseek/deepseek-chat", picture[0]).error
    assert (type(error), "cannot see images" in str(error), server.requests) == (ModelError, True, [])


@directly_and_not
@pytest.mark.parametrize(
    "refusal",
    [
        Answer("Invalid content type. image_url is only supported by certain models.", status=400),
        Answer("No endpoints found that support image input", status=404),
        Answer("this model is missing data required for image input", status=500),
    ],
)
def test_a_server_that_cannot_see_says_so_at_once(server, ask, backend, picture, refusal):
    server.play(refusal)
    assert ("can see images" in str(ask(backend, picture[0]).error), len(server.requests)) == (True, 1)
