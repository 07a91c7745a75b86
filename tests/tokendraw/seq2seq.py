"""Tiny random encoder-decoder models, and padded batches."""

import string

import torch
import transformers

from tests.runtime_execution.models import VOCAB

WINDOW = 40  # the frames that the tiny Whisper hears at once


def padded(prompts, side="left", pad=0, device="cpu"):
    """The `input_ids` and `attention_mask` of a batch."""

    def stack(rows, filler):
        fills = [[filler] * (max(map(len, rows)) - len(row)) for row in rows]
        rows = [fill + row if side == "left" else row + fill for row, fill in zip(rows, fills, strict=True)]
        return torch.tensor(rows, device=device)

    return {"input_ids": stack(prompts, pad), "attention_mask": stack([[1] * len(prompt) for prompt in prompts], 0)}


def tiny_t5(device="cpu"):
    config = transformers.T5Config(
        vocab_size=VOCAB, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, decoder_start_token_id=0
    )
    config.eos_token_id = None
    torch.manual_seed(0)
    return transformers.T5ForConditionalGeneration(config).to(device).eval()


def tiny_whisper(timestamps=False):
    """Ids from 60 on are special, and from 65 on timestamps, which can make it listen to a window's end again."""
    tokens = {"pad_token_id": 60, "bos_token_id": 60, "eos_token_id": 60, "decoder_start_token_id": 61}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = transformers.WhisperConfig(
        vocab_size=86,
        num_mel_bins=8,
        d_model=32,
        max_source_positions=WINDOW // 2,
        max_target_positions=64,
        init_std=0.3,
        begin_suppress_tokens=None,
        **{f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()},
        **tokens,
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    suppressed = [61, 62, *(() if timestamps else range(65, config.vocab_size))]
    model.generation_config = transformers.GenerationConfig(
        **tokens, no_timestamps_token_id=64, prev_sot_token_id=62, suppress_tokens=suppressed, max_new_tokens=8
    )
    return model


def recordings(count, frames=WINDOW):
    return 3 * torch.randn(count, 8, frames, generator=torch.Generator().manual_seed(1))


def whisper_pipeline():
    """A window lasts one second."""
    special = [f"<|{name}|>" for name in ("endoftext", "startoftranscript", "startofprev", "nospeech", "notimestamps")]
    vocab = {token: index for index, token in enumerate([*(string.ascii_letters + string.digits)[:60], *special])}
    return transformers.AutomaticSpeechRecognitionPipeline(
        tiny_whisper(),
        transformers.WhisperFeatureExtractor(8, sampling_rate=16_000, hop_length=16_000 // WINDOW, chunk_length=1),
        transformers.WhisperTokenizer(vocab, pad_token=special[0], extra_special_tokens=special[1:]),
        device="cpu",
    )
