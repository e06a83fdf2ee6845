"""An embedder is run as its own files say, and one whose vectors all look alike still refuses."""

import json
import re

import numpy
import pytest
from helpers import says

from agentlab import ModelError, Router
from agentlab.models import hub
from agentlab.models.embeddings.encoder import Encoder
from agentlab.models.embeddings.recipe import prefix_by_name
from agentlab.models.model_files import EmbedderFiles

save_file = pytest.importorskip("safetensors.numpy").save_file
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["[UNK]", "a", "b", "c", "ask"]
STATES = numpy.array(
    [[2, 0, -1, -1], [1, -1, 1, -1], [1, 1, -1, -1], [-1, 1, 1, -1], [-1, -1, 1, 1]], "float32"
)
_, A, B, C, ASK = STATES


@pytest.fixture
def embedder(tmp_path):
    """A BERT without layers, so that each word's state is its row of STATES. `files` are further JSON files."""
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, "[UNK]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    weights = {
        "word_embeddings.weight": STATES,
        "position_embeddings.weight": numpy.zeros((600, 4), "float32"),
        "token_type_embeddings.weight": numpy.zeros((1, 4), "float32"),
        "LayerNorm.weight": numpy.ones(4, "float32"),
        "LayerNorm.bias": numpy.zeros(4, "float32"),
    }
    save_file({f"embeddings.{name}": each for name, each in weights.items()}, tmp_path / "model.safetensors")
    config = {"model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": 0, "layer_norm_eps": 0}

    def load(files):
        for name, content in {"config.json": config | {"max_position_embeddings": 600}, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(json.dumps(content))
        return Encoder(f"local/{tmp_path}")

    return load


def unit(vector):
    return pytest.approx(vector / numpy.linalg.norm(vector), abs=1e-6)


def modules(*kinds):
    listed = enumerate(["Transformer", "Pooling", *kinds])
    return [{"path": f"{n}_{kind}", "type": f"sentence_transformers.models.{kind}"} for n, kind in listed]


@pytest.mark.parametrize(
    ("pooling", "expected"),
    [
        ({}, A + B + C),
        ({"pooling_mode_cls_token": True}, A),
        ({"pooling_mode_max_tokens": True}, numpy.array([1, 1, 1, -1])),
        ({"pooling_mode_lasttoken": True}, C),
        ({"pooling_mode": "weightedmean"}, A + 2 * B + 3 * C),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}, numpy.r_[A, (A + B + C) / 3]),
        ({"pooling_mode": ["mean_sqrt_len_tokens", "cls"]}, numpy.r_[(A + B + C) / 3**0.5, A]),
    ],
)
def test_it_pools_as_it_is_told(embedder, pooling, expected):
    assert embedder({"1_Pooling/config.json": pooling}).embed("a b c")[0] == unit(expected)


def test_a_dense_layer_is_run(embedder, tmp_path):
    weight, bias = numpy.array([[1, 0, 0, 0], [0, 0.5, 0, 0]], "float32"), numpy.array([0, 0.1], "float32")
    files = {
        "modules.json": modules("Dense"),
        "2_Dense/config.json": {"activation_function": "torch.nn.Tanh"},
    }
    with pytest.raises(ModelError, match=r"without 2_Dense/model\.safetensors"):
        embedder(files)
    save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
    assert embedder(files).embed("a")[0] == unit(numpy.tanh(weight @ A + bias))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": modules("LSTM")}, "LSTM"),
        ({"1_Pooling/config.json": {"pooling_mode": "median"}}, "median"),
    ],
)
def test_what_cannot_be_run_is_not_skipped(embedder, files, cause):
    with pytest.raises(ModelError, match=f"{cause}.*cannot run"):
        embedder(files)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"sentence_bert_config.json": {"max_seq_length": 128}}, 128),
        ({"tokenizer_config.json": {"model_max_length": 512}}, 512),
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, 600),
    ],
)
def test_it_reads_as_far_as_it_was_trained_to(embedder, files, limit):
    assert embedder(files).embed("a " * 700)[1] == limit


def test_a_router_lets_it_read_that_far(embedder, tmp_path):
    embedder({})
    examples = {"x": ["ask " * 550 + "a"], "y": ["ask " * 550 + "b"]}
    router = Router([says("x"), says("y")], examples=examples, embedder=f"local/{tmp_path}")
    assert router.run(examples["y"][0]).route == "y"


def test_it_gets_the_prefix_that_it_asks_for(embedder):
    files = {"config_sentence_transformers.json": {"prompts": {"document": "c ", "query": "ask "}}}
    assert embedder(files).embed("a b")[0] == unit(ASK + A + B)
    assert embedder(files | {"1_Pooling/config.json": {"include_prompt": False}}).embed("a b")[0] == unit(
        A + B
    )
    names = ["intfloat/multilingual-e5-large", "ollama/nomic-embed-text", "e5-large-instruct", "base5-small"]
    assert list(map(prefix_by_name, names)) == ["query: ", "classification: ", "", ""]


def test_all_that_it_needs_is_downloaded(tmp_path):
    needed = ["2_Dense/config.json", "2_Dense/model.safetensors", "modules.json", "sentence_bert_config.json"]
    needed += ["tokenizer.json", "onnx/model.onnx"]
    assert EmbedderFiles().among([*needed, "model.safetensors", "2_Dense/pytorch_model.bin"]) == needed
    for file in ("tokenizer.json", "onnx/model.onnx", "1_Pooling/config.json"):
        (path := tmp_path / "snapshots/main" / file).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert EmbedderFiles().lacking(tmp_path / "snapshots/main") == ["modules.json"]


# Model-written and model-labelled.
EXAMPLES = {
    "billing": ["I was charged twice", "Where is my invoice?", "I want a refund"],
    "bugs": ["The app crashes on start", "I get an error when saving", "The button does nothing"],
}
GERMAN = {
    "billing": ["Mir wurde der Betrag zweimal abgebucht", "Wo finde ich meine Rechnung?"],
    "bugs": ["Die App stürzt beim Starten ab", "Beim Speichern bekomme ich einen Fehler"],
}


def router(examples=EXAMPLES, **options):
    return Router([says("billing"), says("bugs")], examples=examples, default=says("other"), **options)


@pytest.mark.model
def test_e5_refuses_unrelated_messages_and_routes_the_others():
    e5 = router(embedder="local/intfloat/e5-small-v2")
    unrelated = ["What is the capital of France?", "How do I bake bread?", "Who won the world cup?"]
    assert [e5.run(each).route for each in unrelated].count("default") >= 2
    assert [e5.run(each).route for each in ("You billed me two times", "It freezes")] == ["billing", "bugs"]


@pytest.mark.model
def test_the_default_embedder_is_not_left_to_guess_at_another_language():
    with pytest.raises(ModelError, match=f"English.*multilingual.*{re.escape(hub.EMBEDDER)}"):
        router(GERMAN).run("Ich möchte mein Geld zurück")
    assert router(GERMAN, embedder=hub.EMBEDDER).run(GERMAN["bugs"][0]).route == "bugs"
    jargon = {
        "billing": ["Stripe webhook chargeback reconciliation mismatch", "prorated invoicing in Chargebee"],
        "bugs": ["kubectl CrashLoopBackOff in nginx ingress", "segfault when numpy unpickles a dataframe"],
    }
    assert router(jargon).run("The nginx pod crashes").route == "bugs"
