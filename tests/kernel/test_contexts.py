"""The launcher works in whatever context its stream has, and leaves the thread's own as it was."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.kernel import rows
from tests.kernel.checks import assert_same_bits
from tokendraw_kernel import _C, sample
from tokendraw_kernel._native.call import Call
from tokendraw_kernel._native.launch import forced_schedule

pytestmark = pytest.mark.gpu


def current_context():
    context = ctypes.c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


@pytest.mark.parametrize("cluster", [None, 16])
@pytest.mark.parametrize("made_current", [False, True], ids=["by_stream", "by_context"])
def test_a_context_with_few_multiprocessors_gets_clusters_that_fit(made_current, cluster):
    arguments = dict(logits=rows.make("peaked", 1, 262_144, torch.bfloat16), top_p=0.9, seed=1, position=2, logprobs=2)
    want, on_gpu = sample(**arguments), rows.moved(arguments, "cuda")
    assert_same_bits(sample(**on_gpu), want)  # first on the whole GPU, whose answer must not be taken for a part's
    for multiprocessors in (32, 8):
        green = torch.cuda.green_contexts.GreenContext.create(num_sms=multiprocessors, device_id=0)
        with forced_schedule(cluster), torch.cuda.stream(None if made_current else green.Stream()):
            if made_current:
                green.set_context()
            try:
                before = current_context()
                got = sample(**on_gpu)
                assert current_context() == before
                assert_same_bits(got, want)
            finally:
                if made_current:
                    green.pop_context()


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_thread_that_had_no_context_is_left_without_one(own_stream):
    """Were one put back by its device number, it would be GPU 0's, and made if it did not exist."""
    logits, stream = torch.eye(3, device="cuda"), torch.cuda.Stream().cuda_stream if own_stream else 0
    outputs = {name: torch.full((3,), -1, dtype=torch.int32, device="cuda") for name in ("tokens", "status")}
    torch.cuda.synchronize()

    def launch():  # not `sample`, in which torch's allocator might choose a device
        before = current_context()
        call, settings = Call("sample", logits, vocab=3), {"top_k": 1}
        _C.run_on_gpu(call, settings, outputs, device=0, stream=stream, overlap=True, workspace=None)
        return before, current_context()

    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(launch).result() == (None, None)
    torch.cuda.synchronize()
    assert outputs["tokens"].tolist() == [0, 1, 2]
