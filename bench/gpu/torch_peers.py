"""lowbit beside PyTorch's own low-bit operations, on the same values, with every result checked.

docs/gpu-check.md gives the method. On `cpu` this is a rehearsal, with PyTorch's CPU twins.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import lowbit

GROUP = 128
INNER_K_TILES = 8  # tinygemm's widest loads, and what torchao packs with
BAG_SIZE = 40
TABLE_COLS = 128
ROUNDS = 5
# Of a value's size plus the result's RMS. It has room for `_scaled_mm`'s fast accumulation.
TOLERANCE = 0.03


@dataclass(frozen=True)
class Sizes:
    streamed_bytes: int
    matrices: Sequence[tuple[int, int]]
    batches: Sequence[int]


FULL = Sizes(512 << 20, [(1280, 8192), (7168, 8192), (16384, 16384)], [1, 4, 16, 64, 256, 2048])
TINY = Sizes(32 << 10, [(64, 256)], [1, 65])


@dataclass(frozen=True)
class Entrant:
    name: str
    call: Callable[[int], Tensor]  # is told which copy of its largest operand to use
    copies: int


@dataclass(frozen=True)
class Goal:
    text: str
    least_lead: float  # the fastest peer's time over lowbit's


AHEAD = Goal("ahead", 1)
CLOSE = Goal("within 5%", 1 / 1.05)


class Bench:
    def __init__(self, device: str, sizes: Sizes) -> None:
        self.device = device
        self.sizes = sizes
        self.on_gpu = device != "cpu"
        self.torch_device = "cuda" if self.on_gpu else "cpu"
        self.right = self.failed = self.goals = self.goals_met = 0

    @contextlib.contextmanager
    def one_stream(self) -> Iterator[None]:
        """Puts both libraries on a stream that can be captured."""
        if not self.on_gpu:
            yield
            return
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        with torch.cuda.stream(stream), lowbit.stream(stream):
            yield

    def normal(self, rows: int, cols: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
        return torch.randn(rows, cols, dtype=dtype, device=self.torch_device)

    def empty(self, rows: int, cols: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(rows, cols, dtype=dtype, device=self.torch_device)

    def view(self, tensor: Tensor) -> Any:
        """lowbit's view of a tensor, made once so that no DLPack exchange is timed."""
        return lowbit.to_device(tensor, self.device)

    def values_of(self, q: lowbit.Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        values = self.empty(*q.shape, dtype)
        lowbit.dequantize(q, out=values)
        return values

    def copies_of(self, nbytes: int) -> int:
        return -(-self.sizes.streamed_bytes // nbytes)

    def race(
        self,
        problem: str,
        entrants: Sequence[Entrant],
        expected: Tensor,
        goal: Goal | None,
        in_graphs: bool = True,
    ) -> None:
        """The first entrant is lowbit's. One that fails does not stop the others."""
        turns = {}
        for entrant in entrants:
            try:
                turns[entrant] = self._checked_turn(entrant, expected, in_graphs)
                self.right += 1
            except (lowbit.Error, RuntimeError) as failure:
                self.failed += 1
                print_row(problem, entrant.name, f"FAILED: {str(failure).splitlines()[0]}")
        samples: dict[Entrant, list[float]] = {entrant: [] for entrant in turns}
        for _ in range(ROUNDS):
            for entrant, turn in turns.items():
                samples[entrant].append(self._seconds(turn) / entrant.copies)
        seconds = {entrant: statistics.median(taken) for entrant, taken in samples.items()}
        for entrant, own in seconds.items():
            verdict = []
            if entrant is entrants[0] and len(seconds) == len(entrants):
                lead = min(seconds[peer] for peer in entrants[1:]) / own
                verdict = [f"{lead:.2f}", self._judge(goal, lead)]
            print_row(problem, entrant.name, "right", f"{own * 1e6:.1f}", *verdict)

    def _checked_turn(
        self, entrant: Entrant, expected: Tensor, in_graph: bool
    ) -> Callable[[], object]:
        def turn() -> Tensor:
            for copy in range(entrant.copies):
                found = entrant.call(copy)
            return found

        verify(entrant.call(0), expected)  # also sets a library up, which capture may forbid
        if not (self.on_gpu and in_graph):
            return turn
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            found = turn()
        found.fill_(torch.nan)
        graph.replay()
        verify(found, expected)
        return graph.replay

    def _seconds(self, turn: Callable[[], object]) -> float:
        turn()  # so that the GPU is busy while the host enqueues what is timed
        if not self.on_gpu:
            begun = time.perf_counter()
            turn()
            return time.perf_counter() - begun
        start, stop = (torch.Event(self.torch_device, enable_timing=True) for _ in range(2))
        start.record()
        turn()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3

    def _judge(self, goal: Goal | None, lead: float) -> str:
        if goal is None:
            return ""
        self.goals += 1
        self.goals_met += lead >= goal.least_lead
        return f"{goal.text}: {'met' if lead >= goal.least_lead else 'missed'}"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def verify(found: Tensor, expected: Tensor) -> None:
    lowbit.synchronize()
    allowed = TOLERANCE * (expected.abs() + expected.square().mean().sqrt())
    if wrong := int((~((found.float() - expected).abs() <= allowed)).sum()):
        raise RuntimeError(f"{wrong} of {expected.numel()} values are wrong")


def plane(array: object) -> Tensor:
    return torch.from_dlpack(array)  # type: ignore[attr-defined]


def lowbit_matmul(bench: Bench, x: object, weights: Sequence[lowbit.Tensor], m: int) -> Entrant:
    out = bench.empty(m, weights[0].shape[0], torch.bfloat16).fill_(torch.nan)
    out_view = bench.view(out)

    def call(copy: int) -> Tensor:
        lowbit.matmul(x, weights[copy], out=out_view)
        return out

    with lowbit.trace() as kernels:
        lowbit.matmul(x, weights[0], out=torch.empty_like(out))
    return Entrant(f"lowbit, {kernels[0]}", call, len(weights))


def scaled_mm(
    x: lowbit.Tensor, weights: Sequence[lowbit.Tensor], dtype: torch.dtype, fast_accum: bool
) -> Entrant:
    def operand(q: lowbit.Tensor) -> tuple[Tensor, Tensor]:
        return plane(q.data).view(dtype), plane(q.scales).reshape(-1, 1)

    a, a_scales = operand(x)
    copies = [operand(q) for q in weights]

    def call(copy: int) -> Tensor:
        b, b_scales = copies[copy]
        return torch._scaled_mm(
            a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16, use_fast_accum=fast_accum
        )

    return Entrant(f"_scaled_mm, use_fast_accum={fast_accum}", call, len(copies))


def race_fp8(bench: Bench, n: int, k: int) -> None:
    """Both get the same bytes, and x is quantized already."""
    is_fnuz = bench.device == "rocm" and "gfx942" in torch.cuda.get_device_properties(0).gcnArchName
    format = "fp8_e4m3fnuz" if is_fnuz else "fp8_e4m3"
    dtype = torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn
    source = bench.normal(n, k)
    weights = [lowbit.quantize(source, format) for _ in range(bench.copies_of(n * k))]
    values = bench.values_of(weights[0])
    for m in bench.sizes.batches:
        x = lowbit.quantize(bench.normal(m, k), format)
        peers = [scaled_mm(x, weights, dtype, fast_accum) for fast_accum in (False, True)]
        bench.race(
            f"{format}, {n} x {k}, M = {m}",
            [lowbit_matmul(bench, x, weights, m), *peers],
            bench.values_of(x) @ values.T,
            AHEAD if m <= 64 else CLOSE,
        )


def tinygemm_operands(q: lowbit.Tensor) -> tuple[Tensor, Tensor]:
    """Its value is (code - 8) * scale + offset, and lowbit's is (code - zero) * scale."""
    scales = plane(q.scales).float()
    offsets = (8 - plane(q.zeros).float()) * scales
    params = torch.stack([scales.T, offsets.T], dim=2).to(torch.bfloat16).contiguous()
    even, odd = plane(q.data) & 15, plane(q.data) >> 4
    if q.device != "cpu":
        return torch._convert_weight_to_int4pack(even << 4 | odd, INNER_K_TILES), params
    codes = torch.stack([even, odd], dim=2).reshape(q.shape).int()
    return torch._convert_weight_to_int4pack_for_cpu(codes, INNER_K_TILES), params


def tinygemm(bench: Bench, x: Tensor, copies: Sequence[tuple[Tensor, Tensor]]) -> Entrant:
    multiply = torch._weight_int4pack_mm if bench.on_gpu else torch._weight_int4pack_mm_for_cpu

    def call(copy: int) -> Tensor:
        codes, params = copies[copy]
        return multiply(x, codes, GROUP, params)

    return Entrant("_weight_int4pack_mm", call, len(copies))


def race_int4(bench: Bench, n: int, k: int) -> None:
    """Both get the same codes, each in its own prepacked layout, and x in bf16."""
    q = lowbit.quantize(bench.normal(n, k), f"int4:group={GROUP},zeros=yes")
    values = bench.values_of(q)
    ours = [lowbit.prepack(q) for _ in range(bench.copies_of(q.nbytes))]
    codes, params = tinygemm_operands(q)
    theirs = [(codes.clone(), params.clone()) for _ in ours]
    # tinygemm is for small batches: above them, PyTorch's users dequantize.
    for m in (m for m in bench.sizes.batches if m <= 256):
        x = bench.normal(m, k)
        bench.race(
            f"int4, {n} x {k}, M = {m}",
            [lowbit_matmul(bench, bench.view(x), ours, m), tinygemm(bench, x, theirs)],
            x.float() @ values.T,
            AHEAD if m <= 16 else None,
        )


def race_bags(bench: Bench, bits: int) -> None:
    """A call reads each row of a table once. The quantized peer gets the same bytes."""
    bags = bench.sizes.streamed_bytes * 8 // (bits * TABLE_COLS * BAG_SIZE)
    rows = bags * BAG_SIZE
    q = lowbit.quantize(bench.normal(rows, TABLE_COLS), f"fbgemm:bits={bits}")
    packed, halves = plane(q.data), bench.values_of(q, torch.float16)
    indices = torch.randperm(rows, dtype=torch.int32, device=bench.torch_device)
    offsets = torch.arange(0, rows + 1, BAG_SIZE, dtype=torch.int32, device=bench.torch_device)
    out = bench.empty(bags, TABLE_COLS, torch.float32).fill_(torch.nan)
    index_view, offset_view, out_view = map(bench.view, (indices, offsets, out))
    name = f"embedding_bag_{'byte' if bits == 8 else '4bit'}_rowwise_offsets"

    def ours(_copy: int) -> Tensor:
        lowbit.embedding_bag(q, index_view, offset_view, out=out_view)
        return out

    def quantized(_copy: int) -> Tensor:
        pool: Callable[..., Tensor] = getattr(torch.ops.quantized, name)
        return pool(packed, indices, offsets, include_last_offset=True)

    def dense(_copy: int) -> Tensor:
        return torch.nn.functional.embedding_bag(
            indices, halves, offsets, mode="sum", include_last_offset=True
        )

    bench.race(
        f"bags of {BAG_SIZE}, fbgemm:bits={bits}, {TABLE_COLS} columns",
        [Entrant("lowbit", ours, 1), Entrant(name, quantized, 1), Entrant("f16 table", dense, 1)],
        halves[indices].reshape(bags, BAG_SIZE, TABLE_COLS).sum(dim=1, dtype=torch.float32),
        goal=None,
        in_graphs=False,  # a call takes far longer than launching it
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cuda", "rocm", "cpu"))
    parser.add_argument("--tiny", action="store_true", help="sizes whose times mean nothing")
    options = parser.parse_args()
    bench = Bench(options.device, TINY if options.tiny else FULL)
    torch.manual_seed(0)
    races = [
        *(functools.partial(race_fp8, bench, n, k) for n, k in bench.sizes.matrices),
        *(functools.partial(race_int4, bench, n, k) for n, k in bench.sizes.matrices),
        *(functools.partial(race_bags, bench, bits) for bits in (4, 8)),
    ]
    print(f"PyTorch {torch.__version__}, on {lowbit.device_name(options.device)}.\n")
    print_row("problem", "entrant", "result", "us", "lead over the fastest peer", "goal")
    print("|---|---|---|---|---|---|")
    with bench.one_stream():
        for race in races:
            try:
                race()
            except (lowbit.Error, RuntimeError):
                bench.failed += 1
                traceback.print_exc()
    print(
        f"\nTotal: {bench.right} right, {bench.failed} failed;"
        f" {bench.goals_met} of {bench.goals} goals met"
    )
    return 1 if bench.failed else 0


if __name__ == "__main__":
    sys.exit(main())
