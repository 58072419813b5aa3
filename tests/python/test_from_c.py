"""The manual's C program, built on the wheel's own files, and the library that it uses."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lowbit
import manual
from commands import output_of
from helpers import normal
from lowbit import _abi

FIXTURES = Path(__file__).parents[1] / "fixtures/quantized_models"


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    (folder / "main.c").write_text(manual.example("checkpoints.md", "c"))
    libraries = [lowbit.get_library("lowbit_checkpoint"), lowbit.get_library()]
    search = f"-Wl,-rpath,{Path(libraries[0]).parent}"
    compiler = [os.environ.get("CC", "cc"), "-Wall", "-Werror", "-I", lowbit.get_include()]
    subprocess.run([*compiler, "main.c", *libraries, search], cwd=folder, check=True)
    return lambda *arguments: subprocess.run(
        [folder / "a.out", *arguments], capture_output=True, text=True, check=False
    )


def test_it_finds_experts_among_shards(program, tmp_path):
    output_of("quantize", FIXTURES / "gpt_oss", f"{tmp_path}/out/", "--shard-mb", "0.01")
    done = program(tmp_path / "out", "model.layers.0.mlp.experts.down_proj")
    assert (done.returncode, done.stdout) == (0, "mxfp4:swizzled=no, 256 x 96\n")
    next(tmp_path.glob("out/model-00002-*")).unlink()
    assert "model-00002-" in program(tmp_path / "out", "any").stderr


def test_a_refusal_names_its_cause(program, tmp_path):
    path = tmp_path / "m.safetensors"
    lowbit.save(path, {"w": lowbit.quantize(normal(4, 64), "int4"), "bias": normal(1, 4)})
    whole = path.read_bytes()
    for content, name, cause in (
        (whole, "v", "no tensor named v"),
        (whole, "bias", "bias is not quantized"),
        (whole[:-1], "w", "is truncated"),
        (b"\xff" * 9, "w", "is truncated"),
        (whole.replace(b"[4, 64]", b"[4, 62]"), "w", "w/data has the wrong size"),
        (whole.replace(b"[4, 64]", b"[-4,64]"), "w", "shape is impossible"),
        (whole.replace(b"[4, 64]", b"[4,4e9]"), "w", "shape is impossible"),
        (whole.replace(b"[1,4]", b"[1e0]"), "w", "shape is impossible"),
        (whole.replace(b"[4, 64]", b"null   "), "w", "is damaged"),
        (whole.replace(b'version":"1', b'version":"9'), "w", "has version 9"),
    ):
        path.write_bytes(content)
        done = program(path, name)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_its_tensors_and_arrays_have_the_saved_values(tmp_path):
    q, bias = lowbit.quantize(normal(4, 64), "nvfp4", tensor_scale="auto"), normal(2, 3)
    lowbit.save(tmp_path / "model.safetensors", {"w": q, "bias": bias})
    c = ctypes.CDLL(lowbit.get_library("lowbit_checkpoint"))
    c.lowbit_checkpoint_tensor_name.restype = ctypes.c_char_p
    checkpoint, tensor, array = ctypes.c_void_p(), ctypes.c_void_p(), _abi.Dense()
    assert c.lowbit_checkpoint_open(bytes(tmp_path), ctypes.byref(checkpoint), None) == 0
    names = [c.lowbit_checkpoint_tensor_name(checkpoint, ctypes.c_int64(i)) for i in (0, 1, 2, -1)]
    assert names == [b"bias", b"w", None, None]

    assert c.lowbit_checkpoint_dense(checkpoint, b"bias", ctypes.byref(array), None) == 0
    assert (array.rows, array.cols, array.dtype) == (2, 3, _abi.F32)
    assert ctypes.string_at(array.data, array.bytes) == bias.tobytes()
    assert c.lowbit_checkpoint_tensor(checkpoint, b"w", ctypes.byref(tensor), None) == 0
    values = np.empty((4, 64), np.float32)
    args = _abi.DequantizeArgs(tensor=tensor, out=lowbit._arrays.dense(values))
    lowbit._context.run(lowbit._devices.CPU, args)
    np.testing.assert_array_equal(values, lowbit.dequantize(q))
    c.lowbit_checkpoint_close(checkpoint)
