"""The plug-in in real vLLM, on the CPU."""
