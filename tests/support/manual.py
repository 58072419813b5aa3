"""The examples in the manual. Those marked `py` need PyTorch, and those marked `python` do not."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(language):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = [(page, code) for page in PAGES for code in pattern.findall(page.read_text())]
    assert found
    return found


def example(name, language):
    (code,) = (code for page, code in examples(language) if page.name == name)
    return code


def name_of(parameter):
    return parameter.name if isinstance(parameter, Path) else ""
