"""compute-sanitizer finds nothing in a workload that reaches every kernel."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer(tool):
    # Without torch's cache each tensor is an allocation of its own exact size, so a stray access cannot hide.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--print-limit", "6"]
    quiet = ["--show-backtrace", "device", "--report-api-errors", "no"]  # libraries probe the driver with failing calls
    command = ["timeout", "-k", "5", "120", *sanitizer, *quiet, sys.executable, "-u", "-m", "tests.safety.every_kernel"]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"\n{run.stdout}")
    clean = re.search(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards displayed \(0 errors, 0 warn", run.stdout)
    assert (run.returncode, bool(clean)) == (0, True)
