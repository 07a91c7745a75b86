"""Stand-ins for the model and the drafter, and what a backend of ours draws from that model by itself."""

from functools import lru_cache
from unittest.mock import MagicMock

import torch
from tokenspeed.runtime.layers.logits_processor import LogitsProcessorOutput

import tokendraw

VOCAB = 49152  # the tokenizer's
LIKELY = slice(100, 108)  # so few that they repeat, which gives penalties an effect and drafts a chance
POISON = 4000  # the model's logits after this token are NaN
TREE = [-1, 0, 0, 1, 2]  # each node's parent


@lru_cache(maxsize=1024)
def logits_after(token, position):
    logits = torch.randn(VOCAB, generator=torch.Generator().manual_seed(token * 1000 + position))
    logits[LIKELY] = 1.5 * logits[LIKELY] + 12
    return logits * torch.nan if token == POISON else logits


def expected_tokens(prompt, count, **settings):
    backend = tokendraw.create_backend(tokendraw.SamplingBackendConfig(vocab_size=VOCAB, max_bs=1, max_req_pool_size=1))
    backend.admit(0, tokendraw.SamplingParams(**settings), prompt)
    ids = list(prompt)
    for _ in range(count):
        ids.append(backend.step(logits_after(ids[-1], len(ids) - 1)[None], torch.tensor([0])).tokens.item())
    return ids[len(prompt) :]


def forward(ctx, input_ids, positions, **_):
    """The hidden state of each token is its id, which shows the rows that the engine keeps of a tree."""
    rows = slice(None) if ctx.gather_ids is None else ctx.gather_ids
    logits = torch.stack(list(map(logits_after, input_ids[rows].tolist(), positions[rows].tolist())))
    return LogitsProcessorOutput(next_token_logits=logits, hidden_states=input_ids[:, None].float())


class Drafter(MagicMock):
    """Proposes the model's likeliest tokens, as a chain or as `TREE`. It reads what the engine's own drafters read."""

    def _get_child_mock(self, **keywords):
        return MagicMock(**keywords)

    def run(self, base_ctx, logits_output, output_tokens, accept_lengths):
        assert 0 <= output_tokens.min() <= output_tokens.max() < VOCAB and accept_lengths.min() >= 1
        width, inputs, proposals = self.spec_num_tokens, self.input_buffers, []
        parents = list(range(-1, width - 1))
        if self.bind_tree.called:
            parents = TREE
            self.bind_tree.call_args.args[0].draft_parent_buf[:] = torch.tensor(TREE)
        for row, length in enumerate(accept_lengths.tolist()):
            emitted = output_tokens[base_ctx.output_layout.token_offset(row) :][:length].tolist()
            is_prefill = row < base_ctx.num_extends
            if not base_ctx.num_extends:
                assert logits_output.hidden_states[row * width + 1 :][: length - 1, 0].tolist() == emitted[:-1]
            cached = self.runtime_states.valid_cache_lengths[inputs.req_pool_indices_buf[row]]
            nodes = [(emitted[-1], int(cached + (inputs.input_lengths_buf[row] if is_prefill else length)))]
            for node, parent in enumerate(parents[1:], 1):
                guess = logits_after(*nodes[parent]).topk(2).indices[parents[:node].count(parent)]
                nodes.append((int(guess), nodes[parent][1] + 1))
            proposals.append([token for token, _ in nodes])
        return torch.tensor(proposals)
