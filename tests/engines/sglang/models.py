"""A tiny model whose next token depends mostly on the last one, and drafters for it."""

import json
from pathlib import Path

import safetensors.torch
import torch

from tests.runtime_execution.models import EOS, save_tiny_model, tiny_model


def save_target(folder):
    """A Qwen3, which the engine can run with DP attention."""
    save_tiny_model(folder)  # for the tokenizer
    model = tiny_model("qwen3", eos_token_id=EOS).requires_grad_(False)
    embeddings = model.model.embed_tokens.weight
    embeddings /= embeddings.square().mean(-1, keepdim=True).sqrt()  # the drafter lacks the last norm
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight *= 0.04
        layer.mlp.down_proj.weight *= 0.04
    model.save_pretrained(folder)
    return str(folder)


def save_eagle(folder):
    """It passes the last token's embedding straight to the head. The engine takes both from the target."""
    model = tiny_model(eos_token_id=EOS, num_hidden_layers=1)
    size = model.config.hidden_size
    weights = {name: weight for name, weight in _zero_layers(model).items() if "input_layernorm" not in name}
    weights |= {"fc.weight": torch.eye(size, 2 * size), "fc.bias": torch.zeros(size)}
    return _save(folder, model, weights, architectures=["LlamaForCausalLMEagle"])


def save_dflash(folder):
    """All of its logits are 0, so it always drafts token 0."""
    model = tiny_model("qwen3", eos_token_id=EOS, num_hidden_layers=1)
    size = model.config.hidden_size
    weights = _zero_layers(model) | {"fc.weight": torch.zeros(size, size)}
    weights |= {name: torch.zeros(size) for name in ("norm.weight", "hidden_norm.weight")}
    dflash_config = {"block_size": 4, "mask_token_id": 1, "target_layer_ids": [0], "num_target_layers": 2}
    return _save(folder, model, weights, architectures=["DFlashDraftModel"], dflash_config=dflash_config)


def _zero_layers(model):
    return {name: torch.zeros_like(weight) for name, weight in model.model.layers.state_dict(prefix="layers.").items()}


def _save(folder, model, weights, **config):
    safetensors.torch.save_file(weights, Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(json.dumps(model.config.to_diff_dict() | config))
    return str(folder)
