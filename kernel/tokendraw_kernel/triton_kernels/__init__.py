"""Triton kernels. Import them only once a CUDA tensor has arrived: a CPU build of torch comes without Triton."""
