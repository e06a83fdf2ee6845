"""How llama.cpp wants SmolLM2, SmolLM3, SmolVLM and Granite described: their settings, vocabulary and names of tensors.

A wrong guess here would give fluent nonsense, not an error. So anything that differs from these
families is refused, and runs on mistral.rs.
"""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf

from agentlab.models import capacity
from agentlab.models.local import tensors
from agentlab.models.local.tensors import Tensor, UnsupportedError

MODEL, PROJECTOR = "model.gguf", "mmproj.gguf"
# An image is scaled to this many tiles along its longer side. A tile takes a CPU seconds, so not the usual 4.
_TILES = 2
_ARCHITECTURES = ("llama", "smollm3", "granite")  # transformers and llama.cpp have the same names for them
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
# llama.cpp's name for each way of splitting a text: the steps, and whether a known word skips the merges.
_SPLITTINGS: dict[str, tuple[list[dict[str, Any]], bool]] = {
    "smollm": ([{"type": "Digits", "individual_digits": True}, _BYTES], False),
    "gpt-2": ([_BYTES], False),
    "llama-bpe": (
        [
            {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated", "invert": False},
            _BYTES | {"use_regex": False},
        ],
        True,
    ),
}

Settings = dict[str, Any]
Layout = tuple[gguf.GGUFWriter, dict[str, Tensor]]


def plan(folder: Path, weights: list[Path]) -> dict[str, Layout]:
    """What to write into each GGUF file. The model comes last, so that it vouches for the projector."""
    config = _read(folder / "config.json")
    if config.get("model_type") not in (*_ARCHITECTURES, "idefics3"):
        raise UnsupportedError
    found = tensors.read(weights)
    if config["model_type"] in _ARCHITECTURES:
        return {MODEL: _language(folder, config, found)}
    seeing = {
        name: found.pop(name) for name in list(found) if ".vision_model." in name or ".connector." in name
    }
    text = {name.replace(".text_model.", "."): tensor for name, tensor in found.items()}
    return {PROJECTOR: _vision(folder, config, seeing), MODEL: _language(folder, config["text_config"], text)}


def _read(file: Path) -> Settings:
    settings: Settings = json.loads(file.read_bytes())
    return settings


def _require(settings: Settings, **expected: object) -> None:
    """Each of these has the expected value, or none."""
    if any(settings.get(name) not in (value, None) for name, value in expected.items()):
        raise UnsupportedError


def _renamed(found: dict[str, Tensor], architecture: gguf.MODEL_ARCH, layers: int) -> dict[str, Tensor]:
    names = gguf.get_tensor_name_map(architecture, layers)
    renamed = {names.get_name(name, (".weight", ".bias")) or "": tensor for name, tensor in found.items()}
    if "" in renamed:
        raise UnsupportedError
    return renamed


def _language(folder: Path, config: Settings, found: dict[str, Tensor]) -> Layout:
    rope = config.get("rope_parameters") or config  # transformers 5 moved them
    width, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    head = width // heads
    _require(rope, rope_type="default", rope_scaling=None, partial_rotary_factor=1)
    architecture = config.get("model_type", "llama")
    if architecture not in _ARCHITECTURES:
        raise UnsupportedError
    _require(config, hidden_act="silu", head_dim=head, quantization_config=None)
    _require(config, attention_bias=False, mlp_bias=False, rope_interleaved=False)
    named = _renamed(found, gguf.MODEL_ARCH.LLAMA, layers)
    large = sum(math.prod(each.shape) for each in named.values()) >= capacity.FOUR_BITS_FROM_PARAMETERS
    for name in named:
        if large and name.startswith("blk."):  # the vocabulary's own matrices suffer most, and keep 8 bits
            named[name] = replace(named[name], bits=4)
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            named[name] = replace(named[name], rotary_head=head)
    writer = gguf.GGUFWriter(None, architecture)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0 if large else gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_rope_freq_base(rope.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if architecture == "smollm3":  # llama.cpp takes for granted that just each fourth layer has no positions
        turning = [int(number % 4 > 0) for number in range(1, layers + 1)]
        _require(config, no_rope_layers=turning, no_rope_layer_interval=4, use_sliding_window=False)
    if architecture == "granite":
        writer.add_rope_dimension_count(head)
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    _add_vocabulary(writer, folder, named["token_embd.weight"].shape[0])
    return writer, named


def _splitting(tokenizer: Settings) -> str:
    _require(tokenizer | tokenizer["model"], type="BPE", normalizer=None)
    first = tokenizer.get("pre_tokenizer") or {}
    steps = [
        {name: value for name, value in step.items() if name != "trim_offsets"}
        for step in first.get("pretokenizers", [first])
    ]
    for name, known in _SPLITTINGS.items():
        if known == (steps, tokenizer["model"].get("ignore_merges", False)):
            return name
    raise UnsupportedError


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    splitting = _splitting(tokenizer)
    known = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        known[added["id"]] = added["content"], kind
    texts, kinds = zip(
        *(known.get(n, (f"[PAD{n}]", gguf.TokenType.UNUSED)) for n in range(size)), strict=True
    )
    special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    if not special.chat_template or "eos" not in special.special_token_ids:
        raise UnsupportedError
    # A grammar ends a reply with the end-of-turn token, which llama.cpp would otherwise guess.
    special.special_token_ids["eot"] = special.special_token_ids["eos"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    if splitting == "llama-bpe":  # llama.cpp would add a first token unless told otherwise
        special.add_special_token.setdefault("bos", False)
    special.add_to_gguf(writer, quiet=True)


def _vision(folder: Path, config: Settings, found: dict[str, Tensor]) -> Layout:
    # What a config leaves out has the default of transformers.
    vision = {"num_hidden_layers": 12, "intermediate_size": 3072, "layer_norm_eps": 1e-6} | config[
        "vision_config"
    ]
    _require(vision, hidden_act="gelu_pytorch_tanh")
    images = _read(folder / "preprocessor_config.json")
    named = _renamed(found, gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    named["v.position_embd.weight"] = replace(
        named["v.position_embd.weight"], bits=32
    )  # llama.cpp needs that
    writer = gguf.GGUFWriter(None, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(min(images["size"]["longest_edge"], _TILES * vision["image_size"]))
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(images["image_mean"])
    writer.add_vision_image_std(images["image_std"])
    return writer, named
