"""The demo on a small checkpoint, and the examples and links of the manual."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import pytest
from safetensors.numpy import save_file

import lowbit
import manual
from helpers import normal, use_shim

ROOT = Path(__file__).parents[2]


def demo(model):
    command = [sys.executable, ROOT / "bindings/examples/demo.py", model]
    return subprocess.run(command, text=True, capture_output=True, check=False)


def test_the_demo_reports_every_format(tmp_path):
    tensors = {
        "embed.weight": normal(100, 256),
        "up.weight": normal(128, 256),
        "up.bias": normal(9),
    }
    path = tmp_path / "model.safetensors"
    save_file({name: values.astype(ml_dtypes.bfloat16) for name, values in tensors.items()}, path)
    result = demo(path)
    assert result.returncode == 0, result.stderr
    assert "embed.weight, 100 x 256 bfloat16" in result.stdout
    tables, summary = result.stdout.split("What to take from this")
    assert "Within 8.5 bits" in summary
    rows = [line for line in tables.splitlines() if "%" in line]
    assert {row.split()[0].split(":")[0] for row in rows} == set(lowbit.formats())
    assert "skipped" not in result.stdout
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


@pytest.mark.parametrize(("page", "code"), manual.examples("python"), ids=manual.name_of)
def test_the_manuals_python_runs(page, code, monkeypatch):
    if '"cuda"' in code:
        use_shim("cuda", monkeypatch)
    exec(compile(code, page, "exec"), {})


@pytest.mark.parametrize(
    ("page", "code", "compiler"),
    [
        *(
            (page, code, ("cc", "-std=c99", "-xc"))
            for page, code in manual.examples("c")
            if page.name != "checkpoints.md"  # which needs a file; test_from_c.py runs it
        ),
        *((*example, ("c++", "-std=c++17", "-xc++")) for example in manual.examples("cpp")),
    ],
    ids=manual.name_of,
)
def test_the_manuals_c_and_cpp_run_against_the_wheels_files(page, code, compiler, tmp_path):
    package = Path(lowbit.__file__).parent
    link = (f"-L{package}", "-llowbit", f"-Wl,-rpath,{package}", "-o", tmp_path / "example")
    command = [*compiler, "-Wall", "-Werror", f"-I{package}/include", "-", *link]
    subprocess.run(command, input=code, text=True, check=True)
    assert subprocess.run([tmp_path / "example"], check=False).returncode == 0, page


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_manuals_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
