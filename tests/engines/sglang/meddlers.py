"""Other plug-ins, which meddle with the functions that ours hooks."""

from types import SimpleNamespace
from unittest import mock

_PIPELINE = "sglang.srt.sampling.sampling_pipeline.SamplingPipeline"


def replace_the_method():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"{_PIPELINE}.sample", lambda *arguments, **keywords: None, HookType.REPLACE)


def replace_the_class():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType
    from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

    class Pipeline(SamplingPipeline):
        def sample(self, *arguments, **keywords):
            return None

    HookRegistry.register(_PIPELINE, Pipeline, HookType.REPLACE)


def remove_a_seam_and_load_ours():
    """As in a release that has renamed it. The order of plug-ins is not defined, so this one calls ours itself."""
    from sglang.srt.sampling.sampling_pipeline import VerifyStep

    from tokendraw.integrations.sglang import register

    del VerifyStep._run_stages
    register()


def pose_as_a_later_version_and_load_ours():
    from tokendraw.integrations.sglang import register

    with mock.patch("importlib.metadata.version", return_value="1.1.0"):
        register()


def observe():
    """This one does no harm: it wraps a function that ours has replaced, and gives it a sampling observer."""
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    observer = SimpleNamespace(
        is_active=lambda info: True,
        before_grammar=lambda logits, info: logits.shape[1],
        after_sample=lambda width, tokens: print(f"observed {tokens.item()} of {width}", flush=True),
    )

    def with_observer(original, *arguments, **keywords):
        return original(*arguments, **keywords | {"observer": observer})

    HookRegistry.register(f"{_PIPELINE}.sample", with_observer, HookType.AROUND)
