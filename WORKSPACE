workspace(name = "tokendraw")

load("//third_party:repositories.bzl", "gpu_probe", "nvcc", "python_packages", "toolchain")

toolchain(
    name = "toolchain",
    lock = "//third_party:conda/toolchain.lock",
)

nvcc(
    name = "nvcc",
    lock = "//third_party:pypi/nvcc.lock",
)

gpu_probe(name = "gpu")

load("@gpu//:probe.bzl", "HAS_GPU")

python_packages(
    name = "python",
    cpu_lock = None if HAS_GPU else "//third_party:pypi/cpu.lock",
    lock = "//third_party:pypi/cuda.lock",
)
