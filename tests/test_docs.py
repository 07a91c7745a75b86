"""Runs the Python examples of the README and the manual. The examples on one page share a namespace."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
HUB_MODEL = re.compile(r"HuggingFaceTB/|distilgpt2")
OPTIONAL_PACKAGES = ("flashinfer", "xgrammar")


def examples(text):
    """Yields each example, moved down to its own line so that a traceback points into the page."""
    for match in EXAMPLE.finditer(text):
        indent, code = match.groups()
        yield "\n" * text.count("\n", 0, match.start(2)) + re.sub(f"(?m)^{indent}", "", code)


def pages_with_examples():
    for page in PAGES:
        if code := list(examples(page.read_text(encoding="utf-8"))):
            marks = [pytest.mark.hub] if any(map(HUB_MODEL.search, code)) else []
            yield pytest.param(page, code, id=page.name, marks=marks)


@pytest.mark.parametrize(("page", "code"), list(pages_with_examples()))
def test_examples_run(page, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in code:
        try:
            exec(compile(example, page, "exec"), namespace)
        except ModuleNotFoundError as error:
            if error.name not in OPTIONAL_PACKAGES:
                raise
            pytest.skip(f"needs {error.name}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_overlooked(page):
    text = page.read_text(encoding="utf-8")
    assert len(list(examples(text))) == text.count("```py")
