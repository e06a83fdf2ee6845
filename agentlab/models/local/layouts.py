"""How llama.cpp wants SmolLM2 and SmolVLM described: their settings, vocabulary and names of tensors.

A wrong guess here would give fluent nonsense, not an error. So anything that differs from these two
families is refused, and runs on mistral.rs.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf

from agentlab.models.local import tensors
from agentlab.models.local.tensors import Tensor, UnsupportedError

MODEL, PROJECTOR = "model.gguf", "mmproj.gguf"
# An image is scaled to this many tiles along its longer side. A tile takes a CPU seconds, so not the usual 4.
_TILES = 2

Settings = dict[str, Any]
Layout = tuple[gguf.GGUFWriter, dict[str, Tensor]]


def plan(folder: Path, weights: list[Path]) -> dict[str, Layout]:
    """What to write into each GGUF file. The model comes last, so that it vouches for the projector."""
    config = _read(folder / "config.json")
    if config.get("model_type") not in ("llama", "idefics3"):
        raise UnsupportedError
    found = tensors.read(weights)
    if config["model_type"] == "llama":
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
    _require(config, model_type="llama", hidden_act="silu", head_dim=head, quantization_config=None)
    _require(config, attention_bias=False, mlp_bias=False, rope_interleaved=False)
    named = _renamed(found, gguf.MODEL_ARCH.LLAMA, layers)
    for name in named:
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            named[name] = replace(named[name], rotary_head=head)
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_rope_freq_base(rope.get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_vocabulary(writer, folder, named["token_embd.weight"].shape[0])
    return writer, named


def _add_vocabulary(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if [splitter["type"] for splitter in splitters] != ["Digits", "ByteLevel"]:
        raise UnsupportedError
    _require(splitters[0] | splitters[1], individual_digits=True, add_prefix_space=False, use_regex=True)
    _require(tokenizer | tokenizer["model"], type="BPE", normalizer=None, ignore_merges=False)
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
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    special.add_to_gguf(writer, quiet=True)


def _vision(folder: Path, config: Settings, found: dict[str, Tensor]) -> Layout:
    # What a config leaves out has the default of transformers.
    vision = {"num_hidden_layers": 12, "intermediate_size": 3072, "layer_norm_eps": 1e-6} | config[
        "vision_config"
    ]
    _require(vision, hidden_act="gelu_pytorch_tanh")
    images = _read(folder / "preprocessor_config.json")
    named = _renamed(found, gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    named["v.position_embd.weight"] = replace(named["v.position_embd.weight"], exact=True)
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
