"""lowbit.save and lowbit.load."""

import json

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import lowbit
from helpers import EVERY_FORMAT, assert_same_planes, normal, raw


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_every_format_and_plain_array_comes_back_mapped(path):
    x = normal(8, 256)
    tensors = {
        format: lowbit.quantize(x, format)
        for format in [*EVERY_FORMAT, "executorch:zeros=yes,scale=bf16"]
    }
    tensors["scaled"] = lowbit.quantize(x, "nvfp4", tensor_scale="auto")
    tensors["no rows"] = lowbit.quantize(x[:0], "int4")
    arrays = {
        "strided": x.T,
        "bf16": x.astype(ml_dtypes.bfloat16),
        "fp8": x.astype(ml_dtypes.float8_e4m3fn),
        "flags": x[0, :3] > 0,
        "scalar": np.int64(7).reshape(()),
    }
    lowbit.save(path, {**tensors, **arrays}, {"note": "kept"})
    loaded = lowbit.load(path)
    assert loaded.keys() == tensors.keys() | arrays.keys()
    for name, q in tensors.items():
        assert (loaded[name].format, loaded[name].shape) == (q.format, q.shape)
        assert_same_planes(loaded[name], q)
    for name, array in arrays.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        np.testing.assert_array_equal(raw(loaded[name]), raw(array))

    with safe_open(path, "np") as file:
        assert (file.metadata()["note"], file.metadata()["lowbit.version"]) == ("kept", "1")
        np.testing.assert_array_equal(file.get_tensor("mx4/data"), tensors["mx4"].data)
    assert not loaded["mx4"].data.flags.writeable
    with path.open("r+b") as file:  # a map shows a change to the file, where a copy would not
        file.seek(path.read_bytes().index(tensors["mx4"].data.tobytes()))
        file.write(b"mapped")
    assert loaded["mx4"].data.tobytes().startswith(b"mapped")


def test_a_loaded_file_may_be_saved_over(path):
    q = lowbit.quantize(normal(4, 64), "int4")
    lowbit.save(path, {"w": q})
    lowbit.save(path, {**lowbit.load(path), "more": np.ones(3)})
    assert_same_planes(lowbit.load(path)["w"], q)


def test_a_refused_save_leaves_the_older_file(path):
    q = lowbit.quantize(normal(32, 64), "int4")
    lowbit.save(path, {"w": q})
    before = path.read_bytes()
    for cause, tensors in {
        "save its source": {"w": lowbit.prepack(q)},
        "needed for a plane": {"w": q, "w/data": np.ones(1)},
        "does not hold": {"w": np.array(["text"])},
        "must map names": [q],
    }.items():
        with pytest.raises(lowbit.Error, match=cause):
            lowbit.save(path, tensors)
    with pytest.raises(lowbit.Error, match="cannot be written"):
        lowbit.save(path.parent / "no" / "folder", {"w": q})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("cause", "version", "change"),
    [
        ("file version 3, but", "3", {}),
        ("unknown format", "1", {"format": "int9"}),
        ("wrong size", "1", {"shape": [2, 32]}),
        ("lacks 'w/scales'", "1", {"format": "mxfp4", "shape": [17, 0]}),
        ("cannot be used", "1", {"shape": None}),
    ],
)
def test_metadata_that_does_not_fit_is_refused(path, cause, version, change):
    said = {"w": {"format": "mx4", "shape": [1, 32], "dtype": "float32", **change}}
    data = np.zeros(0 if "lacks" in cause else 17, np.uint8)
    save_file(
        {"w/data": data}, path, {"lowbit.version": version, "lowbit.tensors": json.dumps(said)}
    )
    with pytest.raises(lowbit.Error, match=cause):
        lowbit.load(path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_type_that_values_had_survives_saving_and_loading(path, dtype):
    values = normal(4, 64).astype(getattr(ml_dtypes, dtype, dtype))
    lowbit.save(path, {"w": lowbit.quantize(values, "int4")})
    lowbit.save(path, lowbit.load(path))
    with safe_open(path, "np") as file:
        assert json.loads(file.metadata()["lowbit.tensors"])["w"]["dtype"] == dtype


def test_bad_arguments_get_lowbits_own_error(path):
    for cause, arguments in {
        "metadata must map": (path, {}, ["note"]),
        "must map strings": (path, {}, {"note": "\ud800"}),
        "must map names": (path, {"\ud800": np.ones(1)}),
        "null character": ("a\0b", {}),
        "cannot end in .gguf": (path.with_suffix(".gguf"), {}),
        "names a folder": (f"{path.parent}/new/", {}),
    }.items():
        with pytest.raises(lowbit.Error, match=cause):
            lowbit.save(*arguments)
    assert not list(path.parent.iterdir())
