"""The demo on a small checkpoint, and the Python in the manual."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import pytest
from safetensors.numpy import save_file

import lowbit
from helpers import normal

ROOT = Path(__file__).parents[2]


def demo(model):
    command = [sys.executable, ROOT / "bindings/examples/demo.py", model]
    return subprocess.run(command, text=True, capture_output=True, check=False)


def test_the_demo_reports_every_format(tmp_path):
    tensors = {"embed.weight": normal(100, 64), "up.weight": normal(128, 64), "up.bias": normal(9)}
    path = tmp_path / "model.safetensors"
    save_file({name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}, path)
    result = demo(path)
    assert result.returncode == 0, result.stderr
    assert "embed.weight, 100 x 64 bfloat16" in result.stdout
    rows = [line for line in result.stdout.splitlines() if "%" in line]
    assert len(rows) == 2 * 32  # the K-quants cannot hold these shapes
    is_scalar = lowbit.device_name().endswith("scalar")
    assert all(row.endswith("reference") == is_scalar for row in rows)


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"junk", "not a safetensors file")]
)
def test_the_demo_names_what_is_wrong_with_a_file(tmp_path, content, cause):
    path = tmp_path / "model.safetensors"
    if content is not None:
        path.write_bytes(content)
    result = demo(path)
    assert result.returncode == 1
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/tables.md"])
def test_the_manuals_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
