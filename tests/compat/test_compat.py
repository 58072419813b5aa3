"""Today's library against what each release promised. Nothing in a release's folder may change."""

import copy
import platform
import subprocess
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file

import lowbit
import surface

HERE = Path(__file__).parent
HEADER = HERE.parents[1] / "include/lowbit/lowbit.h"
BUILD = HERE.parents[1] / "build/dev"
LIBRARY = BUILD / "liblowbit.so"

pytestmark = pytest.mark.parametrize(
    "release", sorted(HERE.glob("[0-9]*")), ids=lambda path: path.name
)


def test_every_symbol_constant_name_and_flag_is_still_there(release):
    for kind, today in surface.core(LIBRARY, HEADER).items():
        promised = (release / f"{kind}.txt").read_text().splitlines()
        assert promised
        assert [line for line in promised if line not in today] == [], kind


def abidiff(old, new, scratch):
    """A growable struct may have gained fields at its end, so it is cut to its old size first."""
    sizes = {
        s.get("name"): s.get("size-in-bits") for s in ElementTree.parse(old).iter("class-decl")
    }
    new = copy.deepcopy(new)
    for struct in new.iter("class-decl"):
        size = sizes.get(struct.get("name"))
        if size and struct.find("data-member/var-decl[@name='struct_size']") is not None:
            for member in struct.findall("data-member"):
                if int(member.get("layout-offset-in-bits")) >= int(size):
                    struct.remove(member)
            struct.set("size-in-bits", str(min(int(size), int(struct.get("size-in-bits")))))
    new.write(scratch)
    command = ["abidiff", "--no-added-syms", "--no-architecture", old, scratch]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else result.stdout + result.stderr


def changed(abi, name, grows):
    """With a new field at the end of a struct, or else with its last field moved."""
    abi = copy.deepcopy(abi)
    for struct in abi.findall(f".//class-decl[@name='{name}']"):
        size, last = int(struct.get("size-in-bits")), struct.findall("data-member")[-1]
        if grows:
            struct.append(last := copy.deepcopy(last))
            last.find("var-decl").set("name", "newer")
            struct.set("size-in-bits", str(size + 64))
        last.set("layout-offset-in-bits", str(size if grows else size - 8))
    return abi


def test_abidiff_finds_no_break_though_it_would_find_one(release, tmp_path):
    old, scratch = release / "liblowbit.abi", tmp_path / "today.abi"
    surface.describe_abi(LIBRARY, HEADER, scratch)
    today = ElementTree.parse(scratch)
    assert abidiff(old, today, scratch) == ""
    frozen = ElementTree.parse(old)
    for name, may_grow in (
        ("lowbit_matmul_args", True),
        ("lowbit_exec", True),
        ("lowbit_dense", False),
    ):
        assert "offset changed" in abidiff(old, changed(frozen, name, grows=False), scratch)
        assert (abidiff(old, changed(frozen, name, grows=True), scratch) == "") == may_grow


def test_its_program_runs(release, tmp_path):
    program = tmp_path / "program"
    (tmp_path / "lowbit").symlink_to(release)  # for <lowbit/lowbit.h>
    libraries = (LIBRARY, BUILD / "liblowbit_checkpoint.so", f"-Wl,-rpath,{BUILD}")
    surface.output_of(
        "cc", "-std=c99", "-I", tmp_path, release / "program.c", *libraries, "-o", program
    )
    result = subprocess.run([program], cwd=release, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def test_its_checkpoint_opens_whole(release):
    tensors, values = (
        lowbit.load(release / "checkpoint.safetensors"),
        load_file(release / "values.safetensors"),
    )
    assert tensors.keys() == values.keys()
    for name, tensor in tensors.items():
        found = lowbit.dequantize(tensor) if isinstance(tensor, lowbit.Tensor) else tensor
        assert found.tobytes() == values[name].tobytes(), name


def kernel_with(table, device):
    x = lowbit.to_device(np.ones((1, 64), np.float32), device)
    q = lowbit.quantize(np.ones((16, 64), np.float32), "fp8_e4m3").to(device)
    lowbit.load_tuning(table, device)
    with lowbit.trace() as kernels:
        lowbit.matmul(x, q, "fp8")
    return kernels[0]


def test_its_gpu_tuning_table_opens_and_is_followed(release, monkeypatch):
    monkeypatch.setenv("LOWBIT_MODULE_PATH", str(BUILD / "tests/simt/sm_89"))
    assert (
        kernel_with(release / "sm_89.tuning", "cuda")
        == "matmul.f32.cuda"
        != kernel_with(None, "cuda")
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the table names x86-64's kernels")
def test_its_cpu_tuning_table_opens_and_is_followed(release, tmp_path):
    path = release / "cpu.tuning"
    first, device, *entries, _ = path.read_text().splitlines(keepends=True)
    if device != f"device {lowbit.device_name()}\n":
        # It is read as far as its device line, and then given this machine's.
        with pytest.raises(lowbit.Error, match="is for"):
            lowbit.load_tuning(path)
        body, path = f"{first}device {lowbit.device_name()}\n{''.join(entries)}", tmp_path / "own"
        path.write_text(f"{body}end {zlib.crc32(body.encode()):08x}\n")
    assert kernel_with(path, "cpu") == "matmul.reference" != kernel_with(None, "cpu")
