"""The code in the README, the docs and the examples runs, and every public name has an example."""

import inspect
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = ["", ".operators", ".simulation", ".plot", ".mri", ".mpi", ".flower", ".estimators"]
if find_spec("flwr") is None:  # as on Python 3.10
    PAGES.remove(ROOT / "docs/flower.md")
    MODULES.remove(".flower")


def extract_code(page):
    return "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))


@pytest.mark.parametrize("page", list(filter(extract_code, PAGES)), ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, run_python):
    assert "Warning" not in run_python(extract_code(page))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_runs_and_saves_its_picture(example, run_python, tmp_path):
    source = example.read_text(encoding="utf-8")
    run_python(source, "picture.png", *["--quick"] * ("--quick" in source))
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("suffix", [*MODULES, ".attacks"])
def test_every_public_name_has_an_example(suffix):
    module = import_module(f"fastlrmr{suffix}")
    for name in module.__all__:
        if callable(member := getattr(module, name)):
            assert ">>>" in inspect.getdoc(member), name
