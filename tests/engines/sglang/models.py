"""A tiny model whose next token depends mostly on the last one, and an EAGLE drafter that sees only that one."""

import json
from pathlib import Path

import safetensors.torch
import torch

from tests.runtime_execution.models import EOS, save_tiny_model, tiny_model


def save_target(folder):
    save_tiny_model(folder)  # for the tokenizer
    model = tiny_model(eos_token_id=EOS).requires_grad_(False)
    embeddings = model.model.embed_tokens.weight
    embeddings /= embeddings.square().mean(-1, keepdim=True).sqrt()  # the drafter lacks the last norm
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight *= 0.04
        layer.mlp.down_proj.weight *= 0.04
    model.save_pretrained(folder)
    return str(folder)


def save_drafter(folder):
    """It passes a token's embedding straight to the head. The engine takes both from the target."""
    model = tiny_model(eos_token_id=EOS, num_hidden_layers=1)
    size = model.config.hidden_size
    layers = model.model.layers.state_dict(prefix="layers.")
    weights = {name: torch.zeros_like(weight) for name, weight in layers.items() if "input_layernorm" not in name}
    weights |= {"fc.weight": torch.eye(size, 2 * size), "fc.bias": torch.zeros(size)}
    safetensors.torch.save_file(weights, Path(folder, "model.safetensors"))
    config = model.config.to_diff_dict() | {"architectures": ["LlamaForCausalLMEagle"]}
    Path(folder, "config.json").write_text(json.dumps(config))
    return str(folder)
