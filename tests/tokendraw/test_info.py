"""`tokendraw info` on machines that the tests do not have."""

import pytest

import tokendraw_kernel
from tokendraw.cli import main
from tokendraw_kernel import _C
from tokendraw_kernel.platform import Platform


@pytest.mark.parametrize(
    ("platform", "warning"),
    [
        (Platform("H100", None), None),
        (Platform(None, "no GPU"), None),
        (Platform("B200", None, "it compiles PTX"), "it compiles PTX"),
        (Platform("A100", "no code"), "the A100 cannot be used, for the reason above"),
    ],
)
def test_info_shows_the_build_and_warns_of_a_card_that_it_serves_badly(monkeypatch, capsys, platform, warning):
    monkeypatch.setattr(tokendraw_kernel, "current_platform", lambda: platform)
    assert main(["info"]) == 0
    facts = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert facts["build"] == platform.build
    assert facts["simd"] == _C.instruction_sets()[0]
    assert facts.get("warning") == warning
    assert facts["path"].endswith(platform.problem or "CPU tensors")
