"""The GPU gives the CPU's bits, whatever the launch shape and whichever route the kernel takes."""

import pytest
import torch

from tests.kernel import rows, speculation
from tests.kernel.checks import differences
from tokendraw_kernel import fused_topk_topp_renorm, sample, score, verify
from tokendraw_kernel._native.launch import forced_schedule

pytestmark = pytest.mark.gpu

CLUSTERS = [1, 2, 3, 4, 7, 8, 12, 16]  # the random calls take every size from 1 to 16
# Without logprobs or a kept set the kernel may skip the normalising sum and the exact cut.
OUTPUTS = {
    "tokens": {},
    "logprob": dict(logprobs=0),
    "count": dict(max_kept=0),
    "raw_top": dict(logprobs=5, max_kept=64),
    "everything": dict(logprobs=64, logprobs_mode="processed", max_kept=4096),
}
KIND_NAMES = [*rows.KINDS, *rows.BROKEN_KINDS]


def mismatches(function, arguments, *, clusters=CLUSTERS, label=""):
    """How the default schedule, and each forced one, differs from the CPU."""
    want, on_gpu, found = function(**arguments), rows.moved(arguments, "cuda"), []
    for cluster in [None, *clusters]:
        with forced_schedule(cluster=cluster):
            lines = differences(function(**on_gpu), want, arguments)
        found += ["\n  ".join([f"{label}, {cluster=}:", *lines[:3]])] if lines else []
    return found[:1] + [f"  also {text.splitlines()[0]}" for text in found[1:]]


def report(found):
    if found:
        pytest.fail("\n".join(found[:24]), pytrace=False)


@pytest.mark.parametrize("kind", KIND_NAMES)
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_every_kind_of_row_under_every_setting(kind, dtype):
    count, found = len(rows.SETTINGS), []
    arguments = dict(logits=rows.make(kind, 1, 151_936, dtype).expand(count, -1), **rows.settings(count))
    for name, outputs in OUTPUTS.items():
        found += mismatches(sample, arguments | outputs, label=name)
    report(found)


@pytest.mark.parametrize("vocab", [1, 2, 7, 8, 31, 33, 255, 1003, 4097, 8192, 32_000, 50_257, 262_144])
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_sizes_alignments_masks_and_filter_orders(vocab, dtype):
    logits, found = rows.one_of_each(vocab, dtype), []
    for case, (name, outputs) in enumerate([*OUTPUTS.items()] * 2):
        arguments = dict(logits=rows.embedded(logits, offset=case, gap=case % 3), **outputs)
        arguments |= rows.settings(len(logits), shift=5 * case) | dict(filter_order=rows.FILTER_ORDERS[case % 3])
        if case % 2:
            arguments["vocab_mask"] = rows.random_mask(len(logits), max(1, vocab - 40 * (case == 3)), case)
        if case % 4 == 2:
            arguments["vocab_size"] = max(1, vocab - 3)
        found += mismatches(sample, arguments, label=f"{name}, a row of each kind")
    report(found)


@pytest.mark.parametrize(
    ("vocab", "dtype"), [(2**21, torch.bfloat16), (2**21 - 1, torch.float32), (700_001, torch.float16)], ids=str
)
def test_huge_vocabularies(vocab, dtype):
    logits, found = rows.one_of_each(vocab, dtype), []
    for shift, name in enumerate(["tokens", "everything", "tokens", "raw_top"]):
        arguments = dict(logits=logits, **rows.settings(len(logits), 6 * shift), **OUTPUTS[name])
        found += mismatches(sample, arguments, label=name)
    report(found)


def test_ctas_that_spill_take_several_rows_in_turn():
    logits = rows.make("peaked", 1, 2**20, torch.bfloat16).expand(300, -1)
    arguments = dict(logits=logits, **rows.settings(300), logprobs=2)
    report(mismatches(sample, arguments, clusters=[1]))


@pytest.mark.parametrize("requests", [1, 3, 8, 17, 40, 70, 133, 300, 1100])
def test_batch_sizes(requests):
    arguments = dict(logits=rows.make("peaked", requests, 20_000, torch.bfloat16), **rows.settings(requests, 19))
    report(mismatches(sample, arguments, clusters=()) + mismatches(sample, arguments | OUTPUTS["raw_top"], clusters=()))


def more_than_a_wave(extra):
    return 2 * torch.cuda.get_device_properties().multi_processor_count + extra


def test_long_rows_left_over_from_the_last_wave():
    """Rows this long start late if only tokens are wanted. Otherwise the last few get a launch of their own."""
    requests = more_than_a_wave(7)
    arguments = dict(logits=rows.make("peaked", requests, 100_003, torch.bfloat16), **rows.settings(requests))
    cuts = dict(probs=arguments["logits"].float().softmax(1), top_ks=arguments["top_k"], top_ps=arguments["top_p"])
    found = mismatches(sample, arguments, clusters=()) + mismatches(sample, arguments | OUTPUTS["raw_top"], clusters=())
    report(found + mismatches(fused_topk_topp_renorm, cuts, clusters=()))


@pytest.mark.parametrize("kind", ["peaked", "flat", "striped", "tied"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_cuts_of_every_width(kind, dtype):
    """From lists that one CTA sorts at once, through longer ones, to bands that outgrow shared memory."""
    count, found = 96, []
    arguments = dict(logits=rows.make(kind, count, 50_257, dtype), seed=1, position=2)
    top_k, top_p = torch.logspace(2, 4.6, count).long(), 1 - torch.logspace(-0.3, -3, count)
    for cuts in (dict(top_k=top_k), dict(top_p=top_p), dict(top_k=top_k, top_p=top_p.flip(0))):
        for outputs in ({}, dict(logprobs=0), dict(max_kept=600), dict(max_kept=2000)):
            found += mismatches(sample, arguments | cuts | outputs, clusters=[1, 5], label=f"{list(cuts)} {outputs}")
    report(found)


@pytest.mark.parametrize("layout", ["chain", "tree", "packed"])
@pytest.mark.parametrize(("vocab", "n"), [(5, 128), (1003, 7), (50_257, 4)])
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_verify(layout, vocab, n, dtype):
    kinds, found = rows.one_of_each(vocab, dtype), []
    odds = torch.tensor([1.0] * len(rows.KINDS) + [0.2] * len(rows.BROKEN_KINDS))
    logits = kinds[odds.multinomial(24 * n, replacement=True, generator=rows.generator())]
    for seed, name in enumerate(["tokens", "raw_top", "everything"]):
        mask = rows.random_mask(len(logits), vocab) if seed == 1 else None
        arguments = speculation.speculative_call(logits, n, tree=layout == "tree", seed=seed, vocab_mask=mask)
        if layout == "packed":
            arguments = speculation.packed(arguments, torch.arange(24) * 5 % (n + 1))
        found += mismatches(verify, arguments | OUTPUTS[name], label=name)
    report(found)


@pytest.mark.parametrize("layout", ["chain", "tree", "packed"])
@pytest.mark.parametrize("logprobs", [None, 1])
@pytest.mark.parametrize(("requests", "n"), [(600, 4), (30, 80)])
def test_verify_on_more_rows_than_the_card_runs_at_once(layout, logprobs, requests, n):
    """Late rows are skipped if they follow a rejection."""
    logits = rows.make("peaked", requests * n, 5000, torch.bfloat16)
    arguments = speculation.speculative_call(logits, n, tree=layout == "tree", logprobs=logprobs)
    if layout == "packed":
        arguments = speculation.packed(arguments, torch.arange(requests) * 7 % (n + 1))
    report(mismatches(verify, arguments, clusters=[1, 2, 3]))


def test_a_replayed_verify_does_not_take_old_tokens_for_rejections():
    n = 8
    logits = rows.make("peaked", more_than_a_wave(8) // n * n, 5000, torch.bfloat16).cuda()
    right = logits.argmax(1).view(-1, n).roll(1, 1)
    candidates = (right + 1) % 5000
    verify(logits, candidates, temperature=0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = verify(logits, candidates, temperature=0, seed=0, position=0)
    graph.replay()
    assert (result.accept_length == 1).all()
    candidates.copy_(right)
    graph.replay()
    assert torch.equal(result.tokens.flatten(), logits.argmax(1).int())


@pytest.mark.parametrize("vocab", [3, 1003, 50_257])
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_score(vocab, dtype):
    logits, found = rows.one_of_each(vocab, dtype), []
    ids = torch.randint(-1, vocab, (len(logits), 9), generator=rows.generator())
    ids[:, 0] = logits.argmax(1)
    for shift, mode in enumerate(["raw", "processed"] * 2):
        filters = {name: rows.settings(len(logits), 6 * shift)[name] for name in rows.SETTING_NAMES}
        found += mismatches(score, dict(logits=logits, token_ids=ids, logprobs_mode=mode, **filters), label=mode)
    report(found)


@pytest.mark.parametrize("count", [2, 64, 129, 256, 257, 1024, 1025, 7000])
def test_score_of_many_ids(count):
    vocab, found = 5003, []
    cases = [{}, dict(top_p=0.9), dict(temperature=0), dict(top_k=700, typical_p=0.8), dict(logprobs=3), {}]
    for case, settings in enumerate(cases):
        logits = rows.one_of_each(vocab, rows.DTYPES[case % 3])
        ids = torch.randint(-1, vocab, (len(logits), count), generator=rows.generator(case))
        arguments = dict(settings, logits=logits, token_ids=ids, logprobs_mode="processed" if case % 4 else "raw")
        if case > 2:
            arguments["vocab_mask"] = rows.random_mask(len(logits), vocab)
        found += mismatches(score, arguments, clusters=[1, 2, 5], label=str(settings))
    report(found)


@pytest.mark.parametrize(("count", "vocab"), [(2, 151_936), (300, 1500)])
def test_score_of_every_id(count, vocab):
    arguments = dict(logits=rows.make("broad", count, vocab), token_ids=torch.arange(vocab).expand(count, -1))
    report(mismatches(score, arguments, clusters=[2]))


@pytest.mark.parametrize("offset", [20, 0, -100])  # which sets how many values a 16-bit row has near its cut
@pytest.mark.parametrize("dtype", rows.DTYPES, ids=str)
def test_nuclei_of_every_width(offset, dtype):
    """From the shortlist, through the longlist, to a cut in the row."""
    count, vocab, found = 48, 65_536, []
    logits = (offset + rows.zipf(torch.linspace(1.05, 2.2, count), vocab)).to(dtype)
    arguments = dict(logits=logits, top_p=0.95, seed=3, position=0)
    widths = sample(**arguments, max_kept=0).kept_count
    assert torch.histogram(widths.float(), torch.tensor([0.0, 100, 500, 3000, vocab])).hist.all()
    mask = rows.random_mask(count, vocab)
    for extra in [
        *(outputs for name, outputs in OUTPUTS.items() if name != "tokens"),
        dict(logprobs=0, max_kept=256),
        dict(logprobs=20, temperature=0.9, min_p=1e-5),
        dict(max_kept=256, vocab_mask=mask),
        dict(logprobs=3, vocab_mask=mask),
    ]:
        found += mismatches(sample, arguments | extra, label=str(list(extra)))
    report(found)


@pytest.mark.parametrize("vocab", [1, 33, 1003, 50_257, 151_936, 2**21])
def test_renorm(vocab):
    probs, found = rows.one_of_each(vocab).softmax(1), []
    for shift in range(0, len(rows.SETTINGS), 4 if vocab < 2**21 else 12):
        settings = rows.settings(len(probs), shift)
        arguments = dict(top_ks=settings["top_k"].int(), top_ps=settings["top_p"])
        found += mismatches(fused_topk_topp_renorm, dict(probs=rows.embedded(probs, shift % 3, 0), **arguments))
    report(found)
