import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tokendraw


def run_python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_every_name_loads_and_is_then_an_ordinary_attribute():
    for name in tokendraw.__all__:
        assert getattr(tokendraw, name) is vars(tokendraw)[name]
    with pytest.raises(AttributeError, match="no attribute 'smaple'"):
        _ = tokendraw.smaple


def test_type_checkers_see_the_same_names():
    imports = [node for node in ast.walk(ast.parse(Path(tokendraw.__file__).read_text())) if type(node) is ast.alias]
    assert sorted(node.asname for node in imports if node.asname) == tokendraw.__all__


def test_the_package_its_settings_and_its_command_line_load_no_torch():
    assert run_python("import sys, tokendraw.cli; tokendraw.SamplingParams(); print('torch' in sys.modules)") == "False"


def test_the_first_use_of_sample_may_be_under_torch_compile():
    code = """
import torch, tokendraw
draw = lambda logits: tokendraw.sample(logits, top_k=1, seed=1, position=0).tokens
print(torch.compile(draw, fullgraph=True, backend="eager")(torch.eye(3)).tolist())
"""
    assert run_python(code) == "[0, 1, 2]"
