"""The engine stops, with the reason, wherever it would not sample with tokendraw."""

from unittest import mock

import pytest

from tests.engines import launch
from tests.engines.vllm.engine import NGRAM_DRAFTS, OPTIONS, environment, generate

REFUSED = {
    "--use-fp64-gumbel": {"use_fp64_gumbel": True},
    "--enable-trace-replay": {"enable_trace_replay": True},
    "--watermark-config": {"watermark_config": {"algorithm": "gumbel", "key": 1}},
    "--logprobs-mode processed_logits": {"logprobs_mode": "processed_logits"},
    "--enable-batch-sharded-sampling": {"enable_batch_sharded_sampling": True, "tensor_parallel_size": 2},
    "--scheduler-cls": {"scheduler_cls": "builtins.object"},
    "rejection_sample_method='block'": {"speculative_config": NGRAM_DRAFTS | {"rejection_sample_method": "block"}},
    "must be under 128": {"speculative_config": NGRAM_DRAFTS | {"num_speculative_tokens": 128}},
}


def refusals(model):
    """Runs in vLLM's process."""
    import vllm

    from tokendraw.integrations.plugin import PluginError
    from tokendraw.integrations.vllm.refusals import check_config

    messages = []
    for options in REFUSED.values():
        config = vllm.EngineArgs(**OPTIONS | {"model": model, "max_num_batched_tokens": 1024} | options)
        with pytest.raises(PluginError) as caught:
            check_config(config.create_engine_config())
        messages.append(str(caught.value))
    return messages


def start_with_a_worker_that_has_no_plug_in(model):
    """Runs in vLLM's process."""
    import vllm
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    vllm.plugins.load_general_plugins()
    WorkerWrapperBase.init_device = WorkerWrapperBase.init_device.__wrapped__
    vllm.LLM(model, **OPTIONS)


def warm_up(model):
    """Runs in vLLM's process. Returns the slots' bytes before and after, and the sizes of the batches it edited."""
    import vllm
    from vllm.v1.worker.gpu.warmup import warmup_kernels

    from tests.engines.vllm.drive import ForcedToken

    def in_worker(worker):
        backend = worker.model_runner.sampler._backend
        before = backend.nbytes
        with mock.patch.object(ForcedToken, "apply", side_effect=lambda logits, _: logits) as apply:
            warmup_kernels(worker.model_runner, worker.execute_model, worker.sample_tokens)
        return before, backend.nbytes, [len(call.args[0]) for call in apply.call_args_list]

    return vllm.LLM(model, logits_processors=[ForcedToken], **OPTIONS).collective_rpc(in_worker)[0]


def test_the_warm_up_takes_the_memory_of_a_processor_and_none_for_histories(tmp_path, tiny_model):
    before, after, edited = launch.call(tmp_path, environment(tmp_path), f"{__name__}:warm_up", tiny_model).value
    assert after == before
    assert max(edited) == OPTIONS["max_num_seqs"]


def test_each_option_that_we_cannot_serve_is_named(tmp_path, tiny_model):
    messages = launch.call(tmp_path, environment(tmp_path), f"{__name__}:refusals", tiny_model).value
    for named, message in zip(REFUSED, messages, strict=True):
        assert named in message


def test_such_an_option_stops_the_engine(tmp_path, tiny_model):
    outcome = generate(tmp_path, tiny_model, {}, use_fp64_gumbel=True)
    assert not outcome.succeeded
    assert "tokendraw: --use-fp64-gumbel needs vLLM's own noise" in outcome.log


def test_a_worker_without_the_plug_in_stops_the_engine(tmp_path, tiny_model):
    function = f"{__name__}:start_with_a_worker_that_has_no_plug_in"
    outcome = launch.call(tmp_path, environment(tmp_path), function, tiny_model)
    assert not outcome.succeeded
    assert "tokendraw: a worker does not have the plug-in" in outcome.log


def test_another_version_stops_the_engine(tmp_path, tiny_model):
    (info := tmp_path / "vllm-0.36.0.dist-info").mkdir()  # which comes first on the path
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: vllm\nVersion: 0.36.0\n")
    outcome = generate(tmp_path, tiny_model, {})
    assert not outcome.succeeded
    assert "tokendraw: the plug-in is tested with vllm 0.35, and this is 0.36.0" in outcome.log
