"""The inputs that break other libraries, for every format and back end.

test_large.py has those that pass 32 bits, and tests/gpu/check.cpp the call that ignores its stream.
"""

import ctypes
import mmap
from pathlib import Path

import numpy as np
import pytest

import lowbit
from helpers import EVERY_FORMAT, assert_product, assert_same_bits, normal
from lowbit import _abi, _arrays, _context

everywhere = pytest.mark.usefixtures("back_end")
FP8 = [name for name in EVERY_FORMAT if name.startswith("fp8")]
WITH_NAN = (*FP8, "mxfp", "nvfp4")
COLS = 768  # which every format can hold


def ints(*values):
    return np.array(values, np.int64)


def refusal_of(operation, *arguments, **options):
    with pytest.raises(lowbit.Error) as refusal:
        operation(*arguments, **options)
    return refusal.value


def round_trip(x, format, **options):
    return lowbit.dequantize(lowbit.quantize(np.float32(x), format, **options))


def tables(rows=4):
    """A table in each format, and its values."""
    for format in EVERY_FORMAT:
        q = lowbit.quantize(normal(rows, COLS), format)
        yield q, lowbit.dequantize(q)


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-5)


@everywhere
def test_every_offset_is_checked():
    cases = [
        (0, [0, 2, 0], 1),
        (3, [0, 3, 1], 2),
        (2, [-2, 0, 2], 0),
        (3, [1, 3], 0),
        (3, [0, 2], 1),
    ]
    for q, _ in tables():
        for count, offsets, position in cases:
            for mode, policy in (("sum", "fail"), ("max", "skip"), ("none", "skip")):
                given = (q, np.zeros(count, np.int32), ints(*offsets), mode)
                error = refusal_of(lowbit.embedding_bag, *given, bad_indices=policy)
                assert error.position == position
                assert f"offsets[{position}]" in str(error)


@everywhere
def test_a_pruned_index_does_not_end_the_work_and_no_mode_is_ignored():
    ones = lowbit.quantize(np.float32([[1] * 64, [1] * 64, [1] * 64, [3] * 64]), "fbgemm")
    assert lowbit.embedding_bag(ones, ints(0, -1, 1, 2), ints(0, 3, 4))[:, 5].tolist() == [2, 1]
    assert (lowbit.embedding_bag(ones, ints(0, 3), ints(0, 2), "mean") == 2).all()
    for q, rows in tables():
        first = np.stack([rows[0], 0 * rows[0], rows[1]])
        for mode in ("sum", "mean", "max"):
            found = lowbit.embedding_bag(q, ints(0, -1, 1, 2), ints(0, 3, 4), mode)
            close(found, [getattr(first, mode)(axis=0), rows[2]])


@everywhere
def test_a_bad_index_or_pruning_map_is_refused_and_never_followed():
    for q, _ in tables():
        for bad in (4, -2, 10**8, 2**32, -(2**63)):
            errors = [
                refusal_of(lowbit.embedding, q, ints(0, bad)),
                refusal_of(lowbit.embedding_bag, q, ints(0, bad), ints(0, 2)),
                refusal_of(lowbit.embedding_bag, q, ints(0, 1), ints(0, 2), remap=ints(0, bad)),
                refusal_of(lowbit.embedding_bag, q, ints(0, bad), ints(0, 2), remap=ints(0, 1)),
            ]
            if "axis=0" not in q.format:
                errors.append(refusal_of(lowbit.embedding, q, ints(0, bad), packed=True))
            assert {(e.status, e.position) for e in errors} == {("LOWBIT_OUT_OF_RANGE", 1)}


@everywhere
def test_short_weights_bias_or_planes_are_refused():
    for q, _ in tables():
        error = refusal_of(lowbit.embedding_bag, q, ints(0, 1), ints(0, 2), weights=normal(1))
        assert "weights is [1, 1], but must be [1, 2]" in str(error)
        assert "bias" in str(refusal_of(lowbit.matmul, normal(1, COLS), q, bias=normal(3)))
        planes = {n: p for n in ("data", "scales", "zeros") if (p := getattr(q, n)) is not None}
        for name, plane in planes.items():
            short = {**planes, name: plane.reshape(-1)[:-1]}
            assert name in str(refusal_of(lowbit.wrap, q.format, q.shape, **short))


@everywhere
def test_each_feature_has_its_own_tables_row_count():
    for (large, many), (small, few) in zip(tables(32), tables(4), strict=True):
        features, offsets = [small, large, small], ints(0, 1, 2, 3)
        close(
            lowbit.embedding_bag(features, ints(3, 31, 2), offsets)[0],
            [*few[3], *many[31], *few[2]],
        )
        for place, indices in ((0, ints(31, 0, 0)), (2, ints(0, 0, 31))):
            assert refusal_of(lowbit.embedding_bag, features, indices, offsets).position == place


@everywhere
@pytest.mark.parametrize(
    ("mode", "dtype"), [("sum", "float16"), ("mean", "float32"), ("max", "bfloat16")]
)
def test_mixed_tables_equal_the_tables_alone(mode, dtype):
    shapes = [
        ("int8", 3),
        ("int4", 8),
        ("fbgemm", 8),
        ("mx4", 0),
        *((f, COLS) for f in EVERY_FORMAT),
    ]
    features = [lowbit.quantize(normal(12, cols), format) for format, cols in shapes]
    random = np.random.default_rng(0)
    offsets = np.cumsum([0, *random.zipf(1.7, len(features) * 5).clip(max=300) - 1])
    indices = random.integers(-1, 12, offsets[-1])
    paddings = [None if t % 2 else t % 12 for t in range(len(features))]
    alone = []
    for t, table in enumerate(features):
        own = offsets[5 * t : 5 * t + 6]
        arguments = (table, indices[own[0] : own[-1]], own - own[0], mode)
        alone.append(lowbit.embedding_bag(*arguments, dtype=dtype, padding_idx=paddings[t]))
    together = lowbit.embedding_bag(
        features, indices, offsets, mode, dtype=dtype, padding_idx=paddings
    )
    assert_same_bits(together, np.hstack(alone))


@everywhere
@pytest.mark.parametrize(
    ("rounding", "exponent", "value"), [("floor", 137, -512), ("ceil", 138, 0)]
)
def test_the_exponent_rule(rounding, exponent, value):
    x = np.float32([[-5960.7, -502.5] + [0] * 30])
    q = lowbit.quantize(x, "mx4", rounding=rounding)
    assert (q.data[0, 16], lowbit.dequantize(q)[0, 1]) == (exponent, value)
    q = lowbit.quantize(x, "mxfp4", rounding=rounding)
    assert (q.scales[0, 0], lowbit.dequantize(q)[0, 1]) == (exponent, value)


@everywhere
def test_a_zero_row_stays_zero():
    x = normal(4, COLS)
    x[2] = 0
    for format in EVERY_FORMAT:
        if "axis=0" in format:  # its groups cross the row
            continue
        q = lowbit.quantize(x, format)
        assert not lowbit.dequantize(q)[2].any(), format
        for activations in ("float", "fp8" if format in FP8 else "int8"):
            y = lowbit.matmul(x, q, activations)
            assert np.isfinite(y).all()
            assert max(np.abs(y[2]).max(), np.abs(y[:, 2]).max()) < 1e-30, format


@everywhere
def test_fn_and_fnuz_are_never_confused():
    data, scales = np.uint8([[0x80], [0x7E], [0x7F], [0x38]]), np.ones(4, np.float32)
    for format, values in (
        ("fp8_e4m3", [-0.0, 448, np.nan, 1]),
        ("fp8_e4m3fnuz", [np.nan, 224, 240, 0.5]),
    ):
        q = lowbit.wrap(format, (4, 1), data, scales)
        assert_same_bits(lowbit.dequantize(q)[:, 0], np.float32(values))
        np.testing.assert_array_equal(
            lowbit.embedding_bag(q, np.arange(4), np.arange(5))[:, 0], values
        )
        close(lowbit.matmul(np.ones((1, 1), np.float32), q)[0], values)
        close(lowbit.matmul(np.ones((1, 1), np.float32), q, "fp8")[0], values)


@everywhere
def test_fn_becomes_fnuz_by_value_and_fp8_saturates():
    fn = lowbit.wrap("fp8_e4m3", (1, 2), np.uint8([0x38, 0x80]), np.float32([1]))
    assert lowbit.dequantize(lowbit.convert(fn, "fp8_e4m3fnuz")).tolist() == [[1, 0]]
    for format, top in (("fp8_e4m3fnuz", 240), ("fp8_e4m3", 448), ("fp8_e5m2", 57344)):
        found = round_trip([[top * 25 / 24, -np.inf, 1]], format, scale_ub=top)
        assert found.tolist() == [[top, -top, 1]]


@everywhere
def test_a_nan_is_refused_or_kept_and_never_spoils_another_row():
    x = normal(8, COLS)
    x[5, 2:4] = -1000, np.nan
    for format in EVERY_FORMAT:
        if not format.startswith(WITH_NAN):
            error = refusal_of(lowbit.quantize, x, format)
            assert error.status == "LOWBIT_UNREPRESENTABLE"
            assert error.position == 5 or (error.position == 4 and "axis=0" in format)
            assert f"row {error.position}" in str(error)
            continue
        back = round_trip(x, format)
        assert np.isnan(back[5, 3])
        assert np.isfinite(np.delete(back, 5, 0)).all()
        assert np.isfinite(back[5, 32:]).all()
        assert format not in FP8 or back[5, 2] == pytest.approx(-1000)


@everywhere
def test_a_scale_that_overflows_names_the_row():
    error = refusal_of(lowbit.quantize, np.float32([[0, 1, 2, 3], [0, 1, 2, 1e6]]), "fbgemm:bits=4")
    assert error.position == 1
    assert "overflow" in str(error)
    for format in EVERY_FORMAT:
        options = {"tensor_scale": "auto"} if format.startswith("nvfp4") else {}
        for low, high in ((0, 1e6), (-1e12, 0), (1e9, 1e9), (0, 1e38), (-3e38, 3e38), (0, 3.4e38)):
            x = normal(8, COLS)
            x[4] = np.resize([low, high], COLS)
            try:
                back = round_trip(x, format, **options)[4]
            except lowbit.Error as error:
                assert (error.status, error.position) == ("LOWBIT_UNREPRESENTABLE", 4), format
            else:
                share = 1.01 if "int1" in format or "bits=1" in format else 0.51
                assert np.abs(back / 4 - x[4] / 4).max() <= share * max(-low, high) / 4, (
                    format,
                    low,
                    high,
                )


@everywhere
def test_any_shape_that_a_format_holds_is_right_and_wholly_written():
    assert "blocks of 32" in str(refusal_of(lowbit.quantize, normal(2, 33), "q4_0"))
    for format in EVERY_FORMAT:
        held = 0
        for rows, cols in ((0, 256), (4, 0), (0, 0), (1, 1), (4, 2), (3, 33), (17, 96), (4, 256)):
            try:
                q = lowbit.quantize(normal(rows, cols), format)
            except lowbit.Error as error:
                assert error.status == "LOWBIT_INVALID_ARGUMENT"
                continue
            held += 1
            values = lowbit.dequantize(q, out=np.full((rows, cols), np.nan, np.float32))
            assert np.isfinite(values).all()
            assert_same_bits(lowbit.embedding(q, np.arange(rows)), values)
            x, bias = normal(2, cols), normal(rows)
            assert_product(lowbit.matmul(x, q, bias=bias), x, values, bias)
            assert lowbit.matmul(x[:0], q, "int8").shape == (0, rows)
        assert held >= 4, format


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("shape", [(2**48, 0), (0, 2**48)])
def test_an_empty_tensor_takes_no_work_however_long_its_other_side(shape):
    for format in EVERY_FORMAT:
        options = {"tensor_scale": "auto"} if format.startswith("nvfp4") else {}
        try:
            q = lowbit.quantize(np.empty(shape, np.float16), format, **options)
        except lowbit.Error as error:  # it has bytes for each row, even an empty one
            assert (shape[1], error.status) == (0, "LOWBIT_OUT_OF_MEMORY")
            continue
        for source in (q, lowbit.prepack(q)):
            for target in ("int4", "nvfp4", "fp8_e4m3:group=tensor", "mxfp4:swizzled=yes"):
                assert (
                    lowbit.dequantize(lowbit.convert(source, target, requantize=True)).shape
                    == shape
                )
            assert lowbit.embedding(source, []).shape == (0, shape[1])
            assert lowbit.matmul(np.empty((0, shape[1]), np.float16), source).shape == (0, shape[0])


@everywhere
def test_the_largest_codes_times_the_largest_activations_are_exact():
    k = 1 << 13
    x = np.float32([[127] * k, [-127] * k])
    for format in EVERY_FORMAT:
        q = lowbit.quantize(np.float32([[-2] * k, [2] * k] * 2), format)
        weights = lowbit.dequantize(q)
        activations = "fp8" if format in FP8 else "int8"
        expected = x.astype(np.float64) @ weights.T
        rounded = 2**-8 if "deepspeed" in format else 1e-4  # its codes skip their roundings
        np.testing.assert_allclose(
            lowbit.matmul(x, q, activations), expected, rounded, err_msg=format
        )
    codes = np.uint8([[0] * k, [255] * k] * 8)
    q = lowbit.wrap("int8:group=row", codes.shape, codes, np.ones(16, np.float16))
    assert lowbit.matmul(x, q, "int8")[0, :2].tolist() == [-128 * 127 * k, 127 * 127 * k]


def peak_kilobytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


@pytest.mark.parametrize(
    ("format", "megabytes"), [("int4:group=row", 1024), *((f, 8) for f in EVERY_FORMAT)]
)
def test_weights_in_a_read_only_map_are_not_copied(format, megabytes):
    if lowbit.device_name().endswith("scalar"):
        pytest.skip("the reference kernel would take a minute")
    sample = lowbit.quantize(normal(128, COLS), format)
    copies = (megabytes << 20) // sample.nbytes + 1
    planes = {
        name: np.frombuffer(
            mmap.mmap(-1, plane.nbytes * copies, mmap.MAP_PRIVATE, mmap.PROT_READ), np.uint8
        )
        for name in ("data", "scales", "zeros")
        if (plane := getattr(sample, name)) is not None
    }
    if format.endswith("tensor"):
        planes["scales"] = planes["scales"][:4]
    q = lowbit.wrap(format, (128 * copies, COLS), **planes)
    x, y = normal(1, COLS), np.ones((1, q.shape[0]), np.float32)
    # Pages that are only read are the system's one page of zeros, so any growth is a copy.
    Path("/proc/self/clear_refs").write_text("5")
    before = peak_kilobytes()
    for activations in ("float", "fp8" if format in FP8 else "int8"):
        lowbit.matmul(x, q, activations, out=y)
    assert peak_kilobytes() - before < 3000


@everywhere
def test_with_batch_invariant_a_row_has_the_same_bits_in_any_batch(back_end):
    # The slow back ends have fewer rows, and their kernels' own tests have every tile.
    x = normal(256 if back_end not in ("scalar", "cuda", "rocm") else 33, COLS, seed=1)
    for format in EVERY_FORMAT:
        q = lowbit.quantize(normal(16, COLS), format)
        for weights in (q,) if back_end in ("cuda", "rocm") else (q, lowbit.prepack(q)):
            for activations in ("float", "fp8" if format in FP8 else "int8"):
                whole = lowbit.matmul(x, weights, activations, batch_invariant=True)
                for m in (1, 2, 17):
                    part = lowbit.matmul(x[:m], weights, activations, batch_invariant=True)
                    assert_same_bits(part, whole[:m])


@everywhere
def test_a_dirty_workspace_changes_nothing(monkeypatch):
    run, used = _context.run, []

    def run_dirty(device, args):
        size = _context.query(device, args).workspace_bytes
        used.append(lowbit.to_device(np.full(size, 0xFF, np.uint8), str(device)))
        args.exec = ctypes.pointer(
            _abi.Exec(workspace=_arrays.address(used[-1]), workspace_bytes=size)
        )
        run(device, args)

    def results():
        x = normal(3, COLS).astype(np.float16)
        for q, values in tables():
            yield values
            yield from (
                lowbit.matmul(x, q, a)
                for a in ("float", "fp8" if "fp8_" in q.format[:4] else "int8")
            )
            yield lowbit.embedding_bag([q] * 12, np.arange(12) % 4, np.arange(13))

    clean = list(results())
    monkeypatch.setattr(_context, "run", run_dirty)
    for found, expected in zip(results(), clean, strict=True):
        assert_same_bits(found, expected)
    assert any(workspace.nbytes for workspace in used)
