"""Other plug-ins, each of which gets in the way of ours."""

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
