"""Calls without a seed: fresh noise from torch's generator, and none where no row can use it."""

import pytest
import torch

from tokendraw_kernel import sample

VOCAB = 2**16


def flat(rows, device):
    return torch.zeros(VOCAB, dtype=torch.bfloat16, device=device).expand(rows, -1)


def uses_generator(call, device):
    state = torch.get_rng_state if device == "cpu" else torch.cuda.get_rng_state
    before = state()
    call()
    return not torch.equal(state(), before)


def are_all_fresh(tokens):
    """Whether about as many differ as among independent draws."""
    expected = VOCAB * (1 - (1 - 1 / VOCAB) ** tokens.numel())
    return len(tokens.unique()) > 0.98 * expected - 2


@pytest.mark.parametrize("one_row", [False, True], ids=["by the extension", "by Python"])
@pytest.mark.parametrize(
    ("settings", "needs_noise"),
    [
        (dict(temperature=0), False),
        (dict(top_k=1), False),
        (dict(temperature=0.0, xtc_probability=0.5), False),
        (dict(temperature=0.0, temperature_last=1, typical_p=0.5), False),
        (dict(top_k=1, temperature_last=1, xtc_probability=0.5), False),
        (dict(temperature=0, temperature_last=1, xtc_probability=0.5), True),
        (dict(temperature=0.5, top_k=2), True),
    ],
)
def test_only_a_call_whose_tokens_depend_on_the_seed_draws_one(settings, needs_noise, one_row, device):
    logits = torch.tensor([2.0, 1.5, 1, 1, 0, 0, 0, 0], dtype=torch.bfloat16, device=device).expand(64, -1)
    assert (len(sample(logits, **settings, seed=1, position=0).tokens.unique()) > 1) == needs_noise
    assert uses_generator(lambda: sample(logits[0] if one_row else logits, **settings), device) == needs_noise


def test_a_compiled_greedy_call_draws_no_seed():
    torch.compiler.reset()
    greedy = torch.compile(lambda logits: sample(logits, temperature=0.0).tokens, fullgraph=True, backend="aot_eager")
    assert greedy(torch.eye(3)).tolist() == [0, 1, 2]
    assert not uses_generator(lambda: greedy(torch.eye(3)), "cpu")


@pytest.mark.parametrize("mistake", [dict(position=-1), dict(typical_p=2.0), dict(max_kept=-1), dict(tpo_p=0.5)])
def test_a_refused_call_leaves_the_generator_alone(mistake, device):
    def refused():
        with pytest.raises((TypeError, ValueError), match=next(iter(mistake))):
            sample(flat(2, device), **mistake)

    assert not uses_generator(refused, device)


def test_each_row_of_each_call_has_its_own_noise_and_manual_seed_repeats_them(device):
    logits, runs = flat(64, device), []
    for seed in (3, 3, 4):
        torch.manual_seed(seed)
        runs.append(torch.cat([sample(rows).tokens.flatten() for rows in [logits, logits[0], logits[:1]] * 5]))
    assert torch.equal(runs[0], runs[1])
    assert are_all_fresh(torch.cat(runs[1:]))


@pytest.mark.gpu
def test_the_gpus_own_generator_state_repeats_a_call():
    logits, state = flat(64, "cuda"), torch.cuda.get_rng_state()
    first = sample(logits).tokens
    torch.cuda.set_rng_state(state)
    assert torch.equal(sample(logits).tokens, first)


def captured(function, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool):
        tokens = function()
    torch.cuda.synchronize()  # torch resets the graph's seed on the capturing stream, which a replay does not wait for

    def replay():
        graph.replay()
        return tokens.clone()

    return replay


@pytest.mark.gpu
@pytest.mark.parametrize("batches", [[1], [64], [1] * 20, [3000, 8, 3000, 5000, 8]])
def test_each_row_of_each_replay_has_its_own_noise_and_manual_seed_repeats_them(batches):
    logits = flat(max(batches), "cuda")
    first, second = (captured(lambda: torch.cat([sample(logits[:n]).tokens for n in batches])) for _ in range(2))
    runs = []
    for _ in range(2):
        torch.manual_seed(3)
        runs.append(torch.cat([second(), first(), sample(logits).tokens, first(), second(), second()]))
    assert are_all_fresh(runs[0])
    assert torch.equal(*runs)


@pytest.mark.gpu
def test_calls_on_two_streams_of_a_graph_have_their_own_noise():
    logits, side = flat(64, "cuda"), torch.cuda.Stream()

    def fork():
        side.wait_stream(torch.cuda.current_stream())
        torch.cuda._sleep(1_000_000)  # the side stream runs first, so it must not need this one's seeds
        here = [sample(logits).tokens for _ in range(3)]
        with torch.cuda.stream(side):
            there = [sample(logits).tokens for _ in range(3)]
        torch.cuda.current_stream().wait_stream(side)
        return torch.cat(here + there)

    replay = captured(fork)
    assert are_all_fresh(torch.cat([replay() for _ in range(3)]))


@pytest.mark.gpu
@pytest.mark.parametrize("calls", [1, 3])
def test_a_graph_that_is_gone_leaves_nothing_in_its_pool(calls):
    logits, pool = flat(4, "cuda"), torch.cuda.graph_pool_handle()
    for _ in range(2):  # torch refuses to capture into a pool that has tensors but no graph
        assert are_all_fresh(captured(lambda: torch.cat([sample(logits).tokens for _ in range(calls)]), pool)())
