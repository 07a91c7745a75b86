"""The decoding loop for transformers' `model.generate(..., custom_generate=...)`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tokendraw.integrations.transformers.call import current_call
from tokendraw_config import checks


class TransformersLoop:
    """Give it to `generate` as `custom_generate`. It draws with tokendraw, by the call's generation config.

    `seed` is one integer for every prompt, or a list or tensor with one for each. Sequence j of a prompt gets
    `derive_seed(seed, j)`. None takes new seeds from torch's generator. A loop keeps nothing between calls.
    """

    def __init__(self, seed: int | Sequence[int] | Tensor | None = None) -> None:
        given: Any = seed
        if hasattr(given, "tolist"):  # torch's or NumPy's
            given = given.tolist()
        self._seed: int | list[int] | None
        if isinstance(given, Sequence) and not isinstance(given, (str, bytes)):
            self._seed = [checks.seed("seed", each) for each in given]
        else:
            self._seed = None if given is None else checks.seed("seed", given)

    def __call__(
        self,
        model: Any,
        input_ids: Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        from tokendraw.integrations.transformers.decoding import decode  # it imports transformers, which is optional

        call = current_call()
        if call is None or call.model is not model:
            raise ValueError("TransformersLoop runs only as the custom_generate of transformers' own generate")
        given = [self._seed] * call.rows.prompts if isinstance(self._seed, int) else self._seed
        seeds = None if given is None else call.rows.seeds(given, input_ids.device)
        return decode(call, seeds, input_ids, logits_processor, stopping_criteria, generation_config, model_kwargs)
