"""FP8 rowwise GEMM beside PyTorch's `_scaled_mm`, on the same bytes. x comes quantized."""

from __future__ import annotations

import numpy as np
import torch
from timing import medians, print_head, print_row

import lowbit

N = K = 4096
COPIES = 31  # about 512 MB


def operand(q: lowbit.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(q.data).view(torch.float8_e4m3fn), torch.from_numpy(q.scales)[:, None]


def compare(weights: list[lowbit.Tensor], m: int) -> list[str]:
    x = lowbit.quantize(np.random.default_rng(m).standard_normal((m, K), np.float32), "fp8_e4m3")
    out = np.empty((m, N), np.float32)

    def ours(turn: int) -> object:
        return lowbit.matmul(x, weights[turn % COPIES], out=out)

    def theirs(turn: int) -> torch.Tensor:
        (a, a_scales), (b, b_scales) = operand(x), operand(weights[turn % COPIES])
        return torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.float32)

    np.testing.assert_allclose(ours(0), theirs(0).numpy(), rtol=0, atol=1e-3)
    our_seconds, their_seconds = medians([ours, theirs], 2)
    times = (f"{seconds * 1e3:.1f}" for seconds in (our_seconds, their_seconds))
    return [str(m), *times, f"{their_seconds / our_seconds:.1f}x"]


def main() -> None:
    torch.set_num_threads(1)
    lowbit.set_num_threads(1)
    values = np.random.default_rng(0).standard_normal((N, K), np.float32)
    weights = [lowbit.quantize(values, "fp8_e4m3") for _ in range(COPIES)]
    print_head(f"FP8, {N} x {K}, one thread: ms", "M", "lowbit", "_scaled_mm", "ratio")
    for m in (1, 4, 16, 128):
        print_row(compare(weights, m))


if __name__ == "__main__":
    main()
