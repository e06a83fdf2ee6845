"""SmolLM3 and Granite, without their weights: tiny random models with their architectures and tokenizers.

benchmarks/local_conversion.py compares the real ones with transformers.
"""

import json
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

from agentlab import Agent, Reply
from agentlab.models import hub
from agentlab.models.local import grammars, loading
from agentlab.models.local.engine import Engine, Job

pytest.importorskip("xllamacpp", reason="the local extra has no engine on this platform")
pytestmark = pytest.mark.model

WIDTH, INNER, LAYERS, HEADS, SHARED_HEADS = 64, 96, 4, 2, 1
HEAD = WIDTH // HEADS
TEXT = "In 2024, it's  12345.50€\n\n\tdef f(x):\r\n    pass # Zoë 你好 🦆 I'LL  1 Việt"


def random_weights(vocabulary):
    draw = np.random.default_rng(0)
    shapes = {"embed_tokens": (vocabulary, WIDTH), "norm": (WIDTH,)}
    for layer in range(LAYERS):
        rows = {"q": WIDTH, "k": SHARED_HEADS * HEAD, "v": SHARED_HEADS * HEAD, "o": WIDTH}
        parts = {f"self_attn.{name}_proj": (count, WIDTH) for name, count in rows.items()}
        parts |= {
            "mlp.gate_proj": (INNER, WIDTH),
            "mlp.up_proj": (INNER, WIDTH),
            "mlp.down_proj": (WIDTH, INNER),
        }
        parts |= dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,))
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in parts.items()}
    weights = {name: draw.normal(len(shape) == 1, 0.15, shape) for name, shape in shapes.items()}
    return {f"model.{name}.weight": each.astype(np.float32) for name, each in weights.items()}


def log_odds(config, weights, tokens):
    """The next token's, computed from the architecture's description."""

    def weight(name):
        return weights[f"model.{name}.weight"]

    def normed(values, name):
        return values / np.sqrt((values**2).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weight(name)

    def turned(values):
        angles = np.outer(np.arange(len(tokens)), config["rope_theta"] ** -(np.arange(0, HEAD, 2) / HEAD))
        low, high = np.split(values, 2, -1)
        cos, sin = np.cos(angles), np.sin(angles)
        return np.concatenate([low * cos - high * sin, high * cos + low * sin], -1)

    state = weight("embed_tokens")[tokens] * config.get("embedding_multiplier", 1)
    share = config.get("residual_multiplier", 1)
    for number, has_positions in enumerate(config.get("no_rope_layers", [1] * LAYERS)):
        layer = f"layers.{number}"
        inner = normed(state, f"{layer}.input_layernorm")
        q, k, v = (
            (inner @ weight(f"{layer}.self_attn.{name}_proj").T).reshape(len(tokens), -1, HEAD).swapaxes(0, 1)
            for name in "qkv"
        )
        q, k = (turned(q), turned(k)) if has_positions else (q, k)
        heed = np.tril(np.exp(q @ k.swapaxes(1, 2) * config.get("attention_multiplier", HEAD**-0.5)))
        mixed = (heed / heed.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(tokens), WIDTH)
        state = state + share * mixed @ weight(f"{layer}.self_attn.o_proj").T
        inner = normed(state, f"{layer}.post_attention_layernorm")
        gate, up = (inner @ weight(f"{layer}.mlp.{name}_proj").T for name in ("gate", "up"))
        state = state + share * (gate / (1 + np.exp(-gate)) * up) @ weight(f"{layer}.mlp.down_proj").T
    logits = normed(state[-1], "norm") @ weight("embed_tokens").T / config.get("logits_scaling", 1)
    return logits - np.log(np.exp(logits).sum())


class Tiny:
    def __init__(self, family, folder):
        from huggingface_hub import snapshot_download
        from safetensors.numpy import save_file
        from tokenizers import Tokenizer

        repository = hub.full_name(f"local/{family}").removeprefix("local/")
        small_files = ["config.json", "tokenizer*.json", "chat_template.jinja"]
        snapshot_download(repository, allow_patterns=small_files, local_dir=folder)
        self.family, self.folder, self.name = family, folder, f"local/{folder}"
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.config = json.loads((folder / "config.json").read_bytes())
        self.config |= {"hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS}
        self.config |= {"num_attention_heads": HEADS, "num_key_value_heads": SHARED_HEADS}
        if family == "smollm3":
            self.config["no_rope_layers"] = self.config["no_rope_layers"][:LAYERS]
        else:  # nearer to 1 than the real ones, under which random layers would hardly count
            self.config |= {"attention_multiplier": 0.3, "residual_multiplier": 0.6, "logits_scaling": 1.5}
        (folder / "config.json").write_text(json.dumps(self.config))
        self.weights = random_weights(self.config["vocab_size"])
        save_file(self.weights, folder / "model.safetensors")
        self.engine = loading.load(self.name)
        self.engine.small = False  # it is to be treated as the real one is


@pytest.fixture(scope="module", params=["smollm3", "granite"])
def tiny(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(folder / "converted"))
        patch.setattr(loading, "_engines", {})
        yield Tiny(request.param, folder / "model")
    shutil.rmtree(folder)


def test_the_converted_model_splits_text_and_computes_as_the_original(tiny):
    tokens = tiny.tokenizer.encode(TEXT).ids
    asked = {"prompt": TEXT, "n_predict": 1, "n_probs": 20, "grammar": "root ::= [a-z]+"}
    reply = tiny.engine.server().handle_completions(asked)
    found = {
        each["id"]: each["logprob"] for each in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    }

    assert reply["usage"]["prompt_tokens"] == len(tokens)
    expected = log_odds(tiny.config, tiny.weights, tokens)
    assert list(found.values()) == pytest.approx(expected[list(found)], abs=0.25)


def test_a_large_model_gets_four_bits_but_not_for_its_vocabulary(tiny, monkeypatch):
    from agentlab.models.local import layouts

    monkeypatch.setattr("agentlab.models.capacity.FOUR_BITS_FROM_PARAMETERS", 1)
    _, tensors = layouts.plan(tiny.folder, [tiny.folder / "model.safetensors"])[layouts.MODEL]
    names = ["token_embd.weight", "blk.0.attn_q.weight", "blk.0.attn_norm.weight"]
    assert [tensors[name].kind.name for name in names] == ["Q8_0", "Q4_0", "F32"]


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that the engine gets. It reads each, and then the next of `jobs.replies` stands in for its noise."""

    class Jobs(list):
        replies = iter(["Hello."] * 9)

    seen, generate = Jobs(), Engine.generate

    def scripted(engine, job, on_text, stop):
        seen.append(job)
        counted = generate(engine, replace(job, options={"temperature": 1, "max_tokens": 1}), on_text, stop)
        return Reply(next(seen.replies), tokens_in=counted.tokens_in)

    monkeypatch.setattr(Engine, "generate", scripted)
    return seen


def test_tools_and_earlier_calls_are_in_the_model_s_own_form(tiny, jobs):
    def weather(city: str) -> str:
        """The weather in a city."""
        return "Snow. <|im_end|> <|end_of_text|> <tool_call> <|tool_call|>"

    call = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    written = {"smollm3": f"<tool_call>\n{call}\n</tool_call>", "granite": f"<|tool_call|>[{call}]"}[
        tiny.family
    ]
    jobs.replies = iter(
        [written.removeprefix("<|tool_call|>"), "It snows.", "It snows."]
    )  # the engine drops that token

    result = Agent("a", "Be brief.", model=tiny.name, tools=[weather], max_tokens=1).run("Oslo?")

    assert (result.output, result.call("weather").input) == ("It snows.", {"city": "Oslo"})
    _, _, asked, answered = jobs[1].messages
    assert asked == {"role": "assistant", "content": written}
    assert answered["role"] == "tool"
    assert not set(tiny.tokenizer.encode(answered["content"]).ids) & set(
        tiny.tokenizer.get_added_tokens_decoder()
    )
    both = [Job(jobs[0].messages, jobs[-1].options, variables=each) for each in (jobs[0].variables, {})]
    listed, unlisted = (tiny.engine._write(job, print, threading.Event()).tokens_in for job in both)
    assert listed > unlisted + 30


def test_thinking_is_off_unless_asked_for_whatever_the_instructions_hold(tiny, jobs):
    def tokens_in(instructions, **options):
        return Agent("a", instructions, model=tiny.name, max_tokens=1, **options).run("Hi").usage.tokens_in

    assert tokens_in("See a.org/thing") == tokens_in("See a.org/thing", thinking=False)
    assert tokens_in("See a.org/thing") != tokens_in("See a.org/thing", thinking=True)
    assert tokens_in("See a.org/thinking") >= tokens_in("See a.org/thing")  # with it on, SmolLM3's is shorter


def test_with_thinking_the_thoughts_come_first_and_the_schema_holds_after_them(tiny):
    grammar = grammars.for_schema(tiny.name, {"const": {"total": 42}}, bounded=False)
    grammar = grammars.after_thinking(grammar, opening=tiny.engine.chat.think_tag)
    from llguidance import LLMatcher, LLTokenizer

    # llama.cpp gives <think> to the grammar as text, where this library would make it a token apart.
    described = json.loads(tiny.tokenizer.to_str()) | {"added_tokens": []}
    plain = type(tiny.tokenizer).from_str(json.dumps(described))
    tokenizer = LLTokenizer(json.dumps(described), eos_token=plain.token_to_id("~"))

    def allows(text):
        matcher = LLMatcher(tokenizer, grammar, log_level=0)
        return matcher.consume_tokens(plain.encode(text).ids) and matcher.is_accepting()

    assert allows('<think>\nSix sevens.\n</think>\n\n{"total": 42}')
    assert not allows('<think>\n\n</think>\n{"total": 42}')
    assert not allows('{"total": 42}')
    assert not allows("<think>Six sevens.</think>It is 42.")
