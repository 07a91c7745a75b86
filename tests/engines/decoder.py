"""What tokendraw's own decoder generates, which a plugged-in engine must too."""

import torch
import transformers

from tokendraw_execution import ExtensibleLM, Runner, RunnerConfig


def decoder_tokens(model_folder, requests):
    """For each (prompt ids, `SamplingParams`, most tokens), the output's ids."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    runner = Runner(ExtensibleLM(model), RunnerConfig(max_length=256, max_batch_size=4))
    completions = [runner.submit(prompt, params, max_tokens=most) for prompt, params, most in requests]
    runner.run()
    return [completion.tokens for completion in completions]
