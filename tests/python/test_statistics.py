"""Quantizing with an importance or a Hessian."""

import gguf
import ml_dtypes
import numpy as np
import pytest

import lowbit
from helpers import EVERY_FORMAT, normal

COLS = 256
WEIGHTS = normal(32, COLS)


def inputs_like(count, seed=1):
    """They are of unequal sizes, and mostly lie in a few directions."""
    directions = normal(24, COLS, seed=2)
    return (
        normal(count, 24, seed=seed) @ directions + normal(count, COLS, seed=seed + 9)
    ) * np.exp(normal(COLS, seed=3))


SEEN, UNSEEN = inputs_like(4000), inputs_like(1000, seed=5)
HESSIAN = SEEN.T @ SEEN / len(SEEN)


def loss(q):
    return np.square(UNSEEN @ (lowbit.dequantize(q) - WEIGHTS).T).mean()


@pytest.fixture(scope="module")
def factored():
    return lowbit.FactoredHessian(HESSIAN)


@pytest.mark.parametrize("format", EVERY_FORMAT)
def test_statistics_cut_the_error_on_other_such_inputs(format, factored):
    plain = loss(lowbit.quantize(WEIGHTS, format))
    has_one_bit = "int1" in format or "bits=1" in format
    assert (
        loss(lowbit.quantize(WEIGHTS, format, hessian=factored))
        < (0.8 if has_one_bit else 0.4) * plain
    )
    if "fp8" not in format:
        assert loss(lowbit.quantize(WEIGHTS, format, importance=HESSIAN.diagonal())) < 1.02 * plain


@pytest.mark.parametrize("format", ["q4_0", "q4_1", "q2_k", "q4_k", "q6_k", "iq4_nl", "iq4_xs"])
def test_the_bytes_are_ordinary_ones_and_importance_gains(format, factored):
    weighted = lowbit.quantize(WEIGHTS, format, importance=HESSIAN.diagonal())
    assert loss(weighted) < 0.8 * loss(lowbit.quantize(WEIGHTS, format))
    for q in (weighted, lowbit.quantize(WEIGHTS, format, hessian=factored)):
        theirs = gguf.dequantize(q.data, gguf.GGMLQuantizationType[format.upper()])
        np.testing.assert_array_equal(theirs, lowbit.dequantize(q))


def test_feedback_is_gptqs():
    """Against the method as it is published, with an inverse, in f64."""
    q = lowbit.quantize(WEIGHTS, "int4:group=row,scale=f32", hessian=HESSIAN)
    diagonal = HESSIAN.diagonal().astype(np.float64)
    order = np.argsort(-diagonal)
    damped = HESSIAN + np.diag(0.01 * (diagonal + np.sort(diagonal)[COLS // 2]))
    upper = np.linalg.cholesky(np.linalg.inv(damped[order][:, order])).T
    rest, scales = WEIGHTS[:, order].astype(np.float64), q.scales[:, 0]
    expected = np.empty_like(rest)
    for j, col in enumerate(order):
        expected[:, col] = np.clip(np.round(rest[:, j] / scales), -8, 7) * scales
        rest[:, j:] -= np.outer(rest[:, j] - expected[:, col], upper[j, j:] / upper[j, j])
    # A tie that goes the other way changes the rest of its row.
    assert np.isclose(lowbit.dequantize(q), expected, atol=1e-5).all(1).mean() > 0.8


def test_a_hessians_size_and_its_asymmetric_part_change_nothing(factored):
    expected = lowbit.quantize(WEIGHTS, "q4_k", hessian=factored).data
    lopsided = np.triu(2 * HESSIAN, 1) + np.diag(HESSIAN.diagonal())
    for same in (HESSIAN * 2.0**100, HESSIAN * 2.0**-100, lopsided, HESSIAN.astype(np.float64)):
        np.testing.assert_array_equal(lowbit.quantize(WEIGHTS, "q4_k", hessian=same).data, expected)


def with_entry(values, place, value):
    changed = np.array(values)
    changed[place] = value
    return changed


@pytest.mark.parametrize("format", ["int4:group=32", "q4_k", "iq4_nl", "nvfp4"])
@pytest.mark.parametrize(
    "hessian",
    [
        np.zeros((COLS, COLS), np.float32),
        np.ones((COLS, COLS), np.float32),
        SEEN[:3].T @ SEEN[:3],
        (SEEN[:3].T @ SEEN[:3]).astype(ml_dtypes.bfloat16),
        np.diag(np.arange(COLS) % 2).astype(np.float32),
        np.diag(np.float32(2) ** np.linspace(-149, 127, COLS, dtype=np.float32)),
    ],
    ids=["zero", "ones", "rank 3", "rounded", "unused inputs", "every size"],
)
def test_poor_statistics_give_a_sound_result(format, hessian):
    for options in ({"hessian": hessian}, {"importance": hessian.diagonal()}):
        error = lowbit.dequantize(lowbit.quantize(WEIGHTS, format, **options)) - WEIGHTS
        assert np.sqrt(np.square(error).mean()) < 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hessian": with_entry(HESSIAN, (3, 7), np.nan)}, r"hessian\[3, 7\] is nan"),
        ({"hessian": with_entry(HESSIAN, (3, 3), np.inf)}, r"hessian\[3, 3\] is inf"),
        ({"hessian": with_entry(HESSIAN, (3, 3), -1)}, r"hessian\[3, 3\] is -1"),
        ({"hessian": with_entry(HESSIAN, (3, 7), 1e30)}, "not positive semidefinite"),
        ({"hessian": HESSIAN[:8]}, "must be square"),
        ({"hessian": HESSIAN[:8, :8]}, "is for 8 columns, but x has 256"),
        ({"importance": with_entry(WEIGHTS[0] ** 2, 9, np.nan)}, r"importance\[9\] is nan"),
        ({"importance": with_entry(WEIGHTS[0] ** 2, 9, -2)}, r"importance\[9\] is -2"),
        ({"importance": HESSIAN}, r"importance has shape \(256, 256\)"),
        ({"importance": WEIGHTS[0] ** 2, "hessian": HESSIAN}, "and importance are both set"),
        ({"importance": WEIGHTS[0] ** 2, "search": "mse"}, "and search are both set"),
    ],
)
def test_bad_statistics_are_refused_by_their_cause(options, cause):
    with pytest.raises(lowbit.Error, match=cause):
        lowbit.quantize(WEIGHTS, "int4", **options)


def test_a_nan_is_refused_or_stays_in_its_place(factored):
    weights = with_entry(WEIGHTS, (5, 17), np.nan)
    with pytest.raises(lowbit.Error, match=r"x\[5, 17\] is NaN"):
        lowbit.quantize(weights, "q4_k", hessian=factored)
    found = lowbit.dequantize(lowbit.quantize(weights, "fp8_e4m3", hessian=factored))
    np.testing.assert_array_equal(np.isnan(found), np.isnan(weights))
