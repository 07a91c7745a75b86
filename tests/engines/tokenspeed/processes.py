"""What the tests run in processes of their own."""

import sys

from tests.engines.tokenspeed import on_cpu  # noqa: F401


def load_plugins():
    """The plug-ins that the engine loads, the backend that it then makes, and the modules of ours that it imports."""
    from tokenspeed.runtime.plugins import ensure_loaded
    from tokenspeed.runtime.sampling.registry import create_sampling_backend
    from tokenspeed.runtime.utils.server_args import ServerArgs

    from tests.engines.launch import model_folder

    plugins = [plugin.name for plugin in ensure_loaded()]
    backend = create_sampling_backend(ServerArgs(model_folder()), max_bs=1, max_draft_tokens_per_req=1, device="cpu")
    return plugins, type(backend).__name__, [name for name in sys.modules if name.startswith("tokendraw")]


def generate_on_rank(store, rank, prompts, settings):
    """Each request's tokens, and whether it failed, on one of two ranks. The second has other logits, and no NaN."""
    from tokenspeed.runtime.plugins import ensure_loaded

    from tests.engines.tokenspeed import toy
    from tests.engines.tokenspeed.engine import Engine, join_world

    def forward(*arguments, **keywords):
        output = toy.forward(*arguments, **keywords)
        if rank:
            output.next_token_logits = output.next_token_logits.nan_to_num().roll(1, 1)
        return output

    ensure_loaded()
    join_world(store, rank, size=2)
    engine = Engine(drafts="tree", forward=forward)
    states = [engine.submit(prompt, **settings) for prompt in prompts]
    engine.run()
    return [(state.output_ids, state.finished_reason.is_error) for state in states]
