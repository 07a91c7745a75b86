"""The execution layer: the logits processor, CUDA graphs, and a small decode loop over transformers' models."""

from tokendraw_execution.config import RunnerConfig
from tokendraw_execution.context import Batch, ForwardContext, ForwardMode
from tokendraw_execution.cuda_graph import CudaGraphWrapper
from tokendraw_execution.generator import Generator
from tokendraw_execution.grammar import JsonGrammar
from tokendraw_execution.logits_processor import LogitsMetadata, LogitsProcessor, LogitsProcessorOutput
from tokendraw_execution.model import ExtensibleLM
from tokendraw_execution.request import Completion
from tokendraw_execution.runner import Runner

__all__ = [
    "Batch",
    "Completion",
    "CudaGraphWrapper",
    "ExtensibleLM",
    "ForwardContext",
    "ForwardMode",
    "Generator",
    "JsonGrammar",
    "LogitsMetadata",
    "LogitsProcessor",
    "LogitsProcessorOutput",
    "Runner",
    "RunnerConfig",
]
