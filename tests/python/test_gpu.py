"""The GPU back ends through Python, on the shim."""

import gc
import pickle
import weakref

import numpy as np
import pytest

import lowbit
from helpers import (
    EVERY_FORMAT,
    FORMATS,
    Foreign,
    assert_product,
    assert_same_bits,
    assert_same_planes,
    narrow,
    normal,
    on,
)
from lowbit import _context, _dlpack
from lowbit.cli import main


@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_a_gpu_gives_the_cpus_bytes(gpu, format):
    x = normal(12, 256)
    q = lowbit.quantize(lowbit.to_device(x, gpu), format)
    assert q.device == f"{gpu}:0"
    assert_same_planes(q.to("cpu"), lowbit.quantize(x, format))
    expected = lowbit.dequantize(q.to("cpu"), "bfloat16")
    for tensor in (q, lowbit.prepack(q), pickle.loads(pickle.dumps(q))):
        assert_same_bits(lowbit.dequantize(tensor, "bfloat16").numpy(), expected)


def test_tensors_pass_through_dlpack_with_no_copy(gpu):
    x = narrow(normal(5, 64), "bfloat16")
    theirs, out = (Foreign(array) for array in on(gpu, x, np.zeros((5, 16), np.float32)))
    q = lowbit.quantize(normal(16, 64), "int4:group=32")
    with lowbit.trace() as kernels:
        y = lowbit.matmul(theirs, q.to(gpu), out=out)
    assert kernels == [f"matmul.matvec.{gpu}"]
    assert theirs.streams == [1 if gpu == "cuda" else 0]
    assert y.address == out.array.address
    assert_product(out.array.numpy(), x, lowbit.dequantize(q))


def test_an_exported_array_lives_as_long_as_its_capsule(gpu):
    (array,) = on(gpu, normal(2, 3))
    owner, capsule = weakref.ref(array._layout), array.__dlpack__()
    tensor, _ = _dlpack._contents(capsule)
    assert (tensor.device_type, tensor.data) == ({"cuda": 2, "rocm": 10}[gpu], array.address)
    del array
    gc.collect()
    assert owner() is not None
    del capsule
    assert owner() is None


@pytest.mark.parametrize(
    ("indices", "offsets", "cause", "position"),
    [
        ([0, 4, 1, 9], [0, 4], r"indices\[1\] is 4, which names no row", 1),
        ([0, 2**40], [0, 2], r"indices\[1\] names no row", 1),
        ([], [0, 2, 0], r"offsets\[1\] is 2", 1),
        ([7, 0, 0], [0, 3, 1, 3], r"offsets\[2\] is 1", 2),
        ([0, 1], [-2, 0, 2], r"offsets\[0\] is -2", 0),
        ([0, 1], [0, 1], r"offsets\[1\] is 1", 1),
    ],
)
@pytest.mark.parametrize("mode", ["sum", "none"])
def test_a_fault_sticks_until_it_is_reported(gpu, indices, offsets, cause, position, mode):
    q = lowbit.quantize(normal(4, 32), "fbgemm").to(gpu)
    lowbit.embedding_bag(q, *on(gpu, np.array(indices, np.int64), offsets), mode)
    lowbit.dequantize(q)
    with pytest.raises(lowbit.Error, match=cause) as caught:
        lowbit.synchronize()
    assert caught.value.position == position
    lowbit.synchronize()


@pytest.mark.parametrize("mode", ["mean", "max", "none"])
def test_many_mixed_tables_equal_the_cpus(gpu, mode):
    formats = [format for format in FORMATS if "axis=0" not in format]
    widths = [64 if mode == "none" else 32 * (1 + t % 3) for t in range(len(formats))]
    widths = [64 if "deepspeed" in f else width for f, width in zip(formats, widths, strict=True)]
    tables = [lowbit.quantize(normal(9, w), f) for f, w in zip(formats, widths, strict=True)]
    offsets = np.cumsum([0, *(np.arange(3 * len(tables)) % 6)])
    indices = np.arange(offsets[-1]) % 10 - 1
    remap = np.arange(9)[::-1] - 1
    expected = lowbit.embedding_bag(
        tables, indices, offsets, mode, padding_idx=2, remap=[remap] * len(tables)
    )
    found = lowbit.embedding_bag(
        [table.to(gpu) for table in tables],
        *on(gpu, indices, offsets),
        mode,
        padding_idx=2,
        remap=on(gpu, remap) * len(tables),
    )
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("format", "prepacks", "activations", "m", "kernel"),
    [
        ("q4_k", False, "float", 1, "matvec"),
        ("q6_k", True, "int8", 8, "matvec"),
        ("fp8_e4m3", False, "fp8", 1, "matvec"),
        ("int4", True, "float", 16, "slabs_m16"),
        ("mx4", True, "float", 512, "slabs_m64"),
        ("int4", False, "float", 512, "weight_only_m64n64"),
        ("q4_k", True, "float", 512, "weight_only_m64n64"),
        ("nf4", False, "int8", 512, "weight_only_m64n64"),
        ("fp8_e4m3", False, "float", 512, "weight_only_m64n64"),
        ("fp8_e4m3", False, "fp8", 16, "fp8_m16n64"),
        ("fp8_e4m3", False, "fp8", 2048, "fp8_m128n128"),
        ("fp8_e4m3:group=128x128", False, "fp8", 512, "fp8_blocks_m64n64"),
    ],
)
def test_a_models_layer_gets_the_kernel_that_is_meant_for_it(
    gpu, monkeypatch, format, prepacks, activations, m, kernel
):
    rows = lowbit.quantize(normal(128, 4096), format)
    planes = {
        n: getattr(rows, n) for n in ("data", "scales", "zeros") if getattr(rows, n) is not None
    }
    tiled = (np.tile(plane, (32, 1) if plane.ndim > 1 else 32) for plane in planes.values())
    q = lowbit.wrap(format, (4096, 4096), *on(gpu, *tiled))
    (x,) = on(gpu, np.zeros((m, 4096), np.float16))
    weights = lowbit.prepack(q) if prepacks else q
    # The shim would take minutes, so the product is only asked what it would do.
    plans = []
    monkeypatch.setattr(_context, "run", lambda *call: plans.append(_context.query(*call)))
    lowbit.matmul(x, weights, activations)
    assert plans[-1].kernel.decode().replace("_split", "") == f"matmul.{kernel}.{gpu}"


@pytest.mark.parametrize("format", ["int4:zeros=yes", "q8_0", "mxfp4:swizzled=yes", "mx4"])
def test_a_prepacked_tensor_gives_its_rows_back(gpu, format):
    q = lowbit.quantize(normal(32, 256), format)
    packed = lowbit.prepack(q.to(gpu))
    assert packed.nbytes != q.nbytes, "the layout is the same"
    assert_same_planes(lowbit.embedding(packed, *on(gpu, np.arange(32)), packed=True).to("cpu"), q)


@pytest.mark.parametrize("tokens", [2, 40])
def test_grouped_matmul_equals_the_cpus(gpu, tokens):
    q = lowbit.quantize(normal(3 * 8, 32), "int4")
    x, ids = normal(tokens, 32), np.arange(2 * tokens, dtype=np.int32).reshape(-1, 2) % 4 - 1
    expected = lowbit.grouped_matmul(x, q, ids, expert_count=3)
    q, (x, ids) = q.to(gpu), on(gpu, x, ids)
    y = lowbit.grouped_matmul(x, q, ids, expert_count=3)
    np.testing.assert_allclose(y.numpy(), expected, rtol=0, atol=1e-4)
    lowbit.grouped_matmul(x, q, *on(gpu, np.full((tokens, 1), 3)), expert_count=3)
    with pytest.raises(lowbit.Error, match="id 0 is 3, which names no expert"):
        lowbit.synchronize()
    with pytest.raises(lowbit.Error, match=f"ids is on cpu, but must be on {gpu}:0"):
        lowbit.grouped_matmul(x, q, [[0], [1]], expert_count=3)


def test_operands_on_another_device_are_refused(gpu):
    q = lowbit.quantize(normal(4, 32), "int4")
    (x,) = on(gpu, normal(1, 32))
    with pytest.raises(lowbit.Error, match=f"x is on {gpu}:0, but must be on cpu"):
        lowbit.matmul(x, q)
    with pytest.raises(lowbit.Error, match=f"out is on {gpu}:1, but the context is on {gpu}:0"):
        lowbit.quantize(x, out=lowbit.quantize(normal(1, 32), "int4").to(f"{gpu}:1"))
    with pytest.raises(lowbit.Error, match="planes are on different devices"):
        lowbit.wrap(q.format, q.shape, q.data, *on(gpu, q.scales))
    with pytest.raises(lowbit.Error, match=f"number of {gpu} devices is 2"):
        q.to(f"{gpu}:2")
    with pytest.raises(TypeError, match="fetch it with"):
        np.asarray(x)


def test_a_missing_module_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWBIT_MODULE_PATH", str(tmp_path))
    assert lowbit.device_count("cuda") == 0
    with pytest.raises(lowbit.Error, match=r"cuda is unavailable: .*liblowbit_cuda\.so"):
        lowbit.to_device([1.0], "cuda:7")


@pytest.mark.parametrize("gpu", ["rocm"], indirect=True)
def test_a_llama_shape_follows_its_modelled_entry(gpu, monkeypatch, capfd):
    monkeypatch.setenv("LOWBIT_VERBOSE", "1")
    lowbit.load_tuning(None, gpu)
    planes = on(gpu, np.zeros((8192, 1024), np.uint8), np.ones(8192, np.float32))
    q = lowbit.wrap("fp8_e4m3fnuz", (8192, 1024), *planes)
    assert not lowbit.matmul(*on(gpu, normal(2, 1024)), q, "fp8").numpy().any()
    assert "chosen by the tuning table" in capfd.readouterr().err
    monkeypatch.delenv("LOWBIT_VERBOSE")
    lowbit.load_tuning(None, gpu)


def test_the_command_tunes_and_tests_a_gpu(gpu, tmp_path, capsys):
    path = tmp_path / "table.txt"
    main(["tune", "--device", gpu, "-o", str(path), "--shape", "16x64", "--seconds", "0"])
    assert path.read_text().count(f".{gpu} measured") == 2 * 7
    lowbit.load_tuning(path, gpu)
    with pytest.raises(lowbit.Error, match=f'is for "{gpu}'):
        lowbit.load_tuning(path)
    main(["selftest", "--device", gpu, "--kernels", "dequantize"])
    assert f"ok       dequantize.{gpu}" in capsys.readouterr().out


def test_the_command_tests_the_cpu(capsys):
    if lowbit.device_name().endswith("scalar"):
        pytest.skip("this CPU has only the reference kernels")
    main(["selftest"])
    lines = capsys.readouterr().out.splitlines()[1:]
    assert len(lines) == sum(not name.endswith("reference") for name in lowbit.kernels())
    assert all(line.startswith("ok") or "onednn" in line for line in lines)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_bag_whose_offsets_decrease_is_zeros(gpu, mode):
    table = lowbit.quantize(np.ones((4, 32), np.float32), "int8").to(gpu)
    indices, offsets = on(gpu, np.arange(4), np.array([0, 3, 1, 4]))
    bags = lowbit.embedding_bag(table, indices, offsets, mode)
    with pytest.raises(lowbit.Error, match="offsets"):
        lowbit.synchronize(gpu)
    assert not bags.numpy()[1].any()
