"""Logprobs of rows that a history edits: the GPU gives the CPU's bits, however the edits reorder the best tokens."""

import pytest
import torch

from tests.kernel import rows
from tests.runtime_sampling.support import bits, make_backend, step
from tokendraw_config import SamplingParams
from tokendraw_kernel._native.launch import forced_schedule

pytestmark = pytest.mark.gpu

VOCAB = 40_000
EDITS = [
    dict(repetition_penalty=1.1, frequency_penalty=0.2, presence_penalty=0.1),
    dict(repetition_penalty=3.0),  # far more raw values than processed ones reach the floor
    dict(repetition_penalty=0.5, presence_penalty=-2.0),  # which lifts tokens over their raw betters
    dict(frequency_penalty=0.1, logit_bias={5: -100.0, 39_000: 30.0}),
]
FILTERS = [dict(top_k=50, top_p=0.9, temperature=2.0), dict(top_k=3), dict(top_k=110), dict(top_p=0.9), dict(min_p=0.1)]
HISTORY_LENGTHS = [0, 30, 600, 20_000]  # from a hint here and there, to one for most tokens and counts beyond them


@pytest.mark.parametrize("top", [0, 5, 64])
@pytest.mark.parametrize("masked", [False, True])
def test_every_edit_filter_and_history(top, masked):
    cases = [(edits | filters, length) for edits in EDITS for filters in FILTERS for length in HISTORY_LENGTHS]
    count = len(cases)
    config = dict(max_bs=count, max_req_pool_size=count, enable_output_logprobs=True, num_top_logprobs=top)
    cpu, gpu = (make_backend(VOCAB, device, **config) for device in ("cpu", "cuda"))
    for slot, (settings, length) in enumerate(cases):
        ids = (VOCAB ** torch.rand(length, generator=rows.generator(slot))).long().sub(1).tolist()  # mostly low ones
        for backend in (cpu, gpu):
            backend.admit(slot, SamplingParams(**settings, seed=slot), ids[::2], output_ids=ids[1::2])
    logits = (rows.make("flat", count, VOCAB) + 15 - torch.arange(VOCAB).log1p()).bfloat16()  # likewise
    mask = rows.random_mask(count, VOCAB) if masked else None
    for cluster in (None, 1, 2, 7):
        with forced_schedule(cluster):
            assert bits(step(gpu, range(count), logits, mask=mask)) == bits(step(cpu, range(count), logits, mask=mask))
