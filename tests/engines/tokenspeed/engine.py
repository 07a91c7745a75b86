"""TokenSpeed's request handler, scheduler, executor and output processor, joined as its event loop joins them.

The loop itself, the model, attention, the KV cache and the drafter are stand-ins, and no graph is captured.
"""

from collections import deque
from dataclasses import MISSING, fields
from unittest.mock import MagicMock, patch

import torch.distributed as dist
from tokenspeed.runtime.distributed.process_group_manager import process_group_manager
from tokenspeed.runtime.engine import scheduler_utils
from tokenspeed.runtime.engine.event_loop import EventLoop
from tokenspeed.runtime.engine.generation_output_processor import OutputProcesser
from tokenspeed.runtime.engine.io_struct import TokenizedGenerateReqInput
from tokenspeed.runtime.engine.request_handler import RequestHandler
from tokenspeed.runtime.execution import factory, model_executor
from tokenspeed.runtime.sampling.sampling_params import SamplingParams
from tokenspeed.runtime.utils.server_args import ServerArgs
from tokenspeed_scheduler import CacheGroupConfig, Scheduler

from tests.engines import launch
from tests.engines.tokenspeed import toy

EOS = 2
MAX_REQUESTS = 4
CONTEXT = 256
PAGE = 4


def join_world(store, rank, size):
    dist.init_process_group("gloo", store=dist.FileStore(str(store), size), rank=rank, world_size=size)
    for backend in ("gloo", "nccl"):
        process_group_manager.register_process_group(backend, tuple(range(size)), dist.group.WORLD)
        process_group_manager.register_process_group(backend, (0,), dist.group.WORLD)


def server_args(**arguments):
    args = ServerArgs(model=launch.model_folder(), **arguments)
    args.mapping.rank = 0  # Each rank has a scheduler of its own here, and only their backends meet.
    return args


def make_executor(args, drafts=None, chunk=CONTEXT, forward=toy.forward):
    width = {None: 1, "chain": 4, "tree": len(toy.TREE)}[drafts]
    required = [field.name for field in fields(model_executor.ModelExecutorConfig) if field.default is MISSING]
    settings = dict.fromkeys(required) | dict(
        max_req_pool_size=MAX_REQUESTS + 1,
        max_num_seqs=MAX_REQUESTS,
        max_cudagraph_capture_size=MAX_REQUESTS,
        output_length=width,
        enforce_eager=True,
        chunked_prefill_size=chunk,
        vocab_size=toy.VOCAB,
        context_len=CONTEXT,
        physical_context_len=CONTEXT,
        device="cpu",
        global_rank=dist.get_rank(),
        spec_algo=drafts and "EAGLE3",
        spec_num_tokens=drafts and width,
        spec_topk=2 if drafts == "tree" else 1,
        query_shard_size=1,
        enable_nan_detection=args.enable_nan_detection,
        grammar_backend=args.grammar_backend,
    )
    runner = MagicMock(forward=forward)
    runner.model.logits_processor = None
    runner.model_config.requires_request_token_history = False
    runner.mapping.attn.tp_group = tuple(range(dist.get_world_size()))
    with patch.multiple(
        model_executor,
        get_drafter_impl=lambda *_: toy.Drafter,
        engram_context_len=lambda _: 0,
        PrefillGraph=lambda **_: MagicMock(can_run=lambda *_: False),
        MultimodalRuntime=MagicMock(**{"return_value.build_positions_override.return_value": None}),
        resolve_cuda_graph_support=MagicMock(),
        resolve_tree_support=MagicMock(),
    ):
        attention = MagicMock(skips_incomplete_prefill_outputs=False)
        config = model_executor.ModelExecutorConfig(**settings)
        draft_parts = [MagicMock(), MagicMock(), MagicMock()] if drafts else []
        return factory.create_model_executor(args, config, runner, attention, MagicMock(), *draft_parts)


class Engine:
    """`ops` lists the steps that the scheduler has planned, and `results` what came of them."""

    def __init__(
        self, *, drafts=None, chunk=CONTEXT, pages=512, overlap=False, mixed=False, forward=toy.forward, **arguments
    ):
        args = server_args(**arguments)
        self.executor = make_executor(args, drafts, chunk, forward)
        width = self.executor.config.output_length
        self.handler = RequestHandler(args, [EOS], CONTEXT, toy.VOCAB, None, None, None, tokenizer_kwargs={})
        self.loop = object.__new__(EventLoop)
        self.loop.output_processor = self.outputs = OutputProcesser(
            MagicMock(), spec_algorithm=drafts, spec_num_tokens=drafts and width, metrics=MagicMock()
        )
        config = scheduler_utils.make_config(
            num_device_pages=pages,
            max_scheduled_tokens=chunk,
            max_batch_size=MAX_REQUESTS,
            prefix_granularity=PAGE,
            num_host_pages=0,
            disable_l2_cache=True,
            enable_l3_storage=False,
            role="null",
            decode_input_tokens=width,
            overlap_schedule_depth=int(overlap),
            cache_groups=[CacheGroupConfig("full", PAGE, pages)],
            enable_mixed_prefill_decode=mixed,
        )
        self.scheduler = Scheduler(config)
        self.ops, self.results = [], []
        self._depth = int(overlap)
        self._submitted = 0

    def receive(self, prompt, request_id=None, request=None, **settings):
        """What the scheduler needs of a request, and its state."""
        self._submitted += 1
        request_id = request_id or f"request {self._submitted}"
        params = SamplingParams(**settings)
        params.resolve_seed(request_id)
        params.normalize(self.handler.tokenizer)
        params.verify(toy.VOCAB)
        message = TokenizedGenerateReqInput(rid=request_id, input_ids=prompt, sampling_params=params, **request or {})
        spec, state, _ = self.handler.handle_generate_request(message)
        if not state.finished:
            grammars = self.handler.grammar_manager
            if not grammars.process_req_with_grammar(state):
                grammars.add_to_queue(spec, state, None)
                while not grammars.get_ready_grammar_requests():
                    pass
            self.outputs.register(request_id, state)
        return spec, state

    def submit(self, prompt, **keywords):
        spec, state = self.receive(prompt, **keywords)
        if not state.finished:
            spec.max_new_tokens = 0  # If it is declared, the scheduler reserves the pages and never retracts.
            self.scheduler.submit_requests([spec])
        return state

    def run(self):
        in_flight = deque()
        for _ in range(2 * CONTEXT):
            op = self.loop._get_forward_op(self.scheduler.next_execution_plan())
            if not (self.outputs.rid_to_state or in_flight):
                return
            if op is not None:
                in_flight.append((op, self.execute(op)))
            events = []
            while len(in_flight) > (0 if op is None else self._depth):
                events += self.outputs.post_process_forward_op(*in_flight.popleft(), is_prefill_instance=False)
            scheduler_utils.advance_scheduler(self.scheduler, events)
        raise AssertionError("the requests never ended")

    def execute(self, op):
        with patch.object(model_executor, "CacheBatchMetadata", MagicMock(from_forward_op=_no_cache)):
            result = self.executor.execute_forward_op(
                op,
                self.loop._gather_sampling_params(op),
                grammar_inputs=self.loop._gather_grammar_state(op),
                ngram_inputs=None,
                request_history_seeds=None,
                input_logprob_plan=None,
            )
        # From a card, `to("cpu")` would have copied them.
        result.output_tokens, result.output_lengths = result.output_tokens.clone(), result.output_lengths.clone()
        self.ops.append(op)
        self.results.append(result)
        return result


def _no_cache(*_, **__):
    return MagicMock(tables=lambda **_: {}, tables_cpu=lambda **_: {})
