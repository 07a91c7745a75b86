"""vLLM shows only the loggers under its own."""

from vllm.logger import init_logger

logger = init_logger("vllm.tokendraw")
