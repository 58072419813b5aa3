"""What the hot kernels' main loops cost, read from their machine code. Nothing here is timed.

Run as a program, it prints the table of docs/gpu-kernels.md. LOWBIT_GPU_BUILD names the folder
of the modules,
and LOWBIT_TORCH_CUDA names PyTorch's libtorch_cuda.so.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

import machine_code
import paths
from modules import AMD, BUILD, HAS_EVERY_READER, NVIDIA

LEAST_IN_FLIGHT = 32 << 10  # for each multiprocessor
THREADS = 128

# Readers by the names that c++filt gives them, the bytes of a step of theirs, and whether a build
# with LOWBIT_FEW_READERS has them.
READERS = {
    "q4_0": ("BlockReader<13>", 18, True),
    "q4_k": ("BlockReader<17>", 18, True),
    "q6_k": ("BlockReader<19>", 26.25, True),
    "q2_k": ("BlockReader<22>", 10.5, False),
    "q3_k": ("BlockReader<23>", 13.75, False),
    "q5_0": ("BlockReader<15>", 22, False),
    "q5_k": ("BlockReader<18>", 22, False),
    "q8_0": ("BlockReader<16>", 34, False),
    "iq4_nl": ("BlockReader<24>", 18, False),
    "iq4_xs": ("BlockReader<25>", 17, False),
    "int3": ("ZeroPointReader<StoredCodes<Codes<3,0,3>>>", 12, False),
    "int4": ("ZeroPointReader<StoredCodes<Codes<4,0,4>>>", 16, True),
    "int8": ("ZeroPointReader<StoredCodes<Codes<8,0,8>>>", 32, False),
    "torchao": ("ZeroPointReader<StoredCodes<Codes<4,2,4>>>", 16, False),
    "torchao:bits=3": ("ZeroPointReader<ShuffledCodes<3>>", 12, True),
    "fbgemm": ("FusedReader<4,2>", 16, True),
    "fbgemm:bits=8": ("FusedReader<8,1>", 32, False),
    "deepspeed:bits=4": ("QuotientReader<Codes<4,1,4>,2>", 16, True),
    "mx4": ("ScaleReader<LevelStep<5,0,1>,2>", 17, True),
    "fp8_e4m3": ("ScaleReader<Fp8Step<2>,0>", 32, True),
}


@dataclass
class Loop:
    operation: str
    format: str
    kernel: str
    work: dict[str, int]  # what a turn must hold, by patterns of instructions
    values: int  # that a thread handles in a turn
    value_bytes: float  # that it reads for each
    aim: float | None  # for the instructions of each value
    ceiling: float | None = None  # where the aim is missed, or there is none
    dynamic_bytes: int = 0
    inner_work: dict[str, int] | None = None  # of a loop within, which has a turn for each row
    is_in_every_build: bool = True
    # Where a turn asks for less than LEAST_IN_FLIGHT, it is held to this instead.
    least_in_flight: int = LEAST_IN_FLIGHT

    def __str__(self):
        return f"{self.operation} {self.format}"

    def count(self):
        """Its path, the instructions for each value, and a multiprocessor's bytes in flight."""
        kernels = machine_code.kernels(BUILD, "sm_90")
        (kernel,) = machine_code.named(kernels, re.escape(self.kernel) + "$")
        path = paths.main_loop(kernel, self.work)
        if self.inner_work is not None:
            path += paths.main_loop(kernel, self.inner_work) * (self.values // 32 - 1)
        blocks = machine_code.MULTIPROCESSORS["sm_90"].resident_blocks(
            kernel, THREADS, self.dynamic_bytes
        )
        own = self.values * self.value_bytes
        if "LDGSTS" in self.work:
            in_flight = own * (paths.batches_left_pending(path) + 1)
        else:
            # Threads that load the same bytes get no credit for that.
            in_flight = min(paths.bytes_in_flight(path), own)
        return path, len(path) / self.values, in_flight * THREADS * blocks


def of_reader(operation, body, format, work, rows, aim, **rest):
    reader, step_bytes, is_in_every_build = READERS[format]
    kernel = body.format(reader)
    return Loop(
        operation,
        format,
        kernel,
        work,
        32 * rows,
        step_bytes / 32,
        aim,
        is_in_every_build=is_in_every_build,
        **rest,
    )


# Rows whose codes are not aligned to 16 bytes must be read by words.
BY_WORDS = {"fbgemm": 5, "mx4": 6}


def loads(format, rows):
    return {"LDG": rows * BY_WORDS.get(format, 1)}


def matvec(format, **rest):
    multiplies = {"FFMA": 128} if format.startswith(("fp8", "deepspeed")) else {"IDP": 96}
    work = {**multiplies, **loads(format, 4)}
    return of_reader(
        "matmul, M = 1",
        "Matvec<{}>",
        format,
        work,
        4,
        5,
        dynamic_bytes=THREADS * (144 + 8 * 16),
        **rest,
    )


def bags(format, aim=None, **rest):
    # Four indices, and their rows.
    work = {"FFMA": 128, "LDG": 4 + loads(format, 4)["LDG"]}
    return of_reader("bags", "Bags<{}>", format, work, 4, aim, **rest)


def dequantize(format, rows=4, **rest):
    writing = {"STS.128": 4, "STG.E.128": 4}
    work = {**writing, **loads(format, rows)}
    return of_reader(
        "dequantize to f16", "Decode<{},2>", format, work, rows, 8, inner_work=writing, **rest
    )


def quantize(format, encoder, work):
    work = {"LDG.E.128": 4, "HADD2.F32": 32, "FMUL": 32, **work}
    return Loop("quantize from f16", format, f"QuantizeTuned<{encoder}>", work, 32, 2, 14)


def slabs(format, codes, type_number, work, aim, **rest):
    kernel = f"SlabGemm<{codes},{type_number},16,SlabShape<4,16>>"
    work = {"HMMA": 32, "LDSM": 12, "LDGSTS": 7, **work}
    return Loop(
        "prepacked, M up to 16",
        format,
        kernel,
        work,
        128,
        0.5,
        aim,
        dynamic_bytes=4 * 14848,
        **rest,
    )


def matvec_with_x(format, **rest):
    """A thread's turn and its share of staging x, as in a layer too small for a second band."""
    loop = matvec(format, **rest)
    loop.operation = "the same, and staging f16 x"
    loop.work = {**loop.work, "STS.128": 8, "HADD2.F32": 32, "FFMA": 32}
    loop.aim = None
    return loop


F16_SCALES = {"HADD2.F32": 4}
INT4_GEMM = slabs("int4, bf16 x", 0, 3, F16_SCALES, 3)
LOOPS = [
    *map(matvec, ["q4_0", "q4_k", "q5_0", "q5_k", "q8_0", "iq4_nl", "int4", "int8", "torchao"]),
    *map(matvec, ["fbgemm", "mx4", "fp8_e4m3"]),
    matvec("int3", least_in_flight=24 << 10),
    matvec("q2_k", least_in_flight=20 << 10),
    matvec("q3_k", ceiling=6.2, least_in_flight=26 << 10),
    matvec("q6_k", ceiling=5.5),
    matvec("iq4_xs", ceiling=5.3),
    matvec("deepspeed:bits=4", ceiling=7.8),
    matvec_with_x("q4_k", ceiling=6),
    INT4_GEMM,
    slabs("int4, f16 x", 0, 2, F16_SCALES, 3),
    slabs("mx4, bf16 x", 2, 3, {}, None, ceiling=4.8),
    bags("fbgemm", aim=4),
    bags("fbgemm:bits=8", ceiling=4.6),
    bags("torchao", aim=4, ceiling=4.8),
    bags("mx4", aim=4, ceiling=5.2),
    *map(dequantize, ["fbgemm", "mx4", "deepspeed:bits=4", "torchao", "int4", "q4_0"]),
    dequantize("q4_k"),
    dequantize("torchao:bits=3", rows=2, least_in_flight=9 << 10),
    quantize(
        "int4",
        "AffineEncoder<IntCodec,Codes<4,0,4>,false>",
        {"FMNMX": 62, "MUFU.RCP": 2, "SHFL": 2, "STG.E.128": 1},
    ),
    quantize("mx4", "Mx4Encoder", {"FMNMX": 32, "STG.E ": 5}),
]

needs_hopper = pytest.mark.skipif(
    "sm_90" not in NVIDIA, reason="the aims are for sm_90, which was not built"
)


@needs_hopper
@pytest.mark.parametrize("loop", LOOPS, ids=str)
def test_a_hot_loop_keeps_to_its_aim(loop):
    if not (loop.is_in_every_build or HAS_EVERY_READER):
        pytest.skip("this build has few readers")
    path, instructions, in_flight = loop.count()
    assert instructions <= (loop.ceiling or loop.aim)
    assert in_flight >= loop.least_in_flight
    # One-byte, generic and local loads, calls, and indirect branches.
    assert [i.text for i in path if re.match(r"LDG\S*\.[US]8|LD[. ]|LDL|CALL|BRX", i.text)] == []


def tinygemm_instructions():
    """For each weight, in its best form for groups of 128. A lane multiplies four at once."""
    library = Path(os.environ["LOWBIT_TORCH_CUDA"])
    symbols = machine_code.output("cuobjdump", "-arch", "sm_90", "-res-usage", library)
    (symbol,) = set(re.findall(r"Function (\w*tinygemm\w*TC_int4ILi8ELi128E\w*):", symbols))
    (kernel,) = machine_code.nvidia_kernels(library, "sm_90", symbol)
    path = paths.main_loop(kernel, {"HMMA": 8})
    return len(path) / (4 * paths.count(path, "HMMA"))


@needs_hopper
@pytest.mark.skipif("LOWBIT_TORCH_CUDA" not in os.environ, reason="PyTorch's library is not named")
def test_int4_takes_fewer_instructions_a_weight_than_tinygemm():
    path, instructions, _ = INT4_GEMM.count()
    assert 4 * paths.count(path, "HMMA") == INT4_GEMM.values
    assert instructions < tinygemm_instructions()


@pytest.mark.parametrize("chip", NVIDIA)
def test_nvidias_products_multiply_with_copies_in_flight(chip):
    for kernel in machine_code.named(machine_code.kernels(BUILD, chip), "SlabGemm|Fp8Gemm"):
        path = paths.main_loop(kernel, {"[HQ]MMA": 1, "LDGSTS": 2})
        assert paths.batches_left_pending(path) >= 1, kernel.name


@pytest.mark.parametrize("chip", AMD)
def test_amds_products_multiply_with_loads_in_flight(chip):
    if chip == "gfx1100":
        pytest.skip("RDNA 3 has one stage in flight, so each turn waits for all its loads")
    for kernel in machine_code.named(
        machine_code.kernels(BUILD, chip), r"SlabGemm|Fp8Gemm<.*false>"
    ):
        path = paths.main_loop(kernel, {"v_mfma|v_wmma": 2, "global_load_(dwordx4|b128)": 4})
        waits = [int(n) for i in path for n in re.findall(r"vmcnt\((\d+)\)", i.text)]
        assert min(waits) > 0, kernel.name
        assert paths.count(path, "flat_|global_load_[us]?(byte|8)|s_swappc|s_setpc") == 0, (
            kernel.name
        )


if __name__ == "__main__":
    print(
        "| operation | format | instructions a value | aim | KB in flight |\n|---|---|---|---|---|"
    )
    for loop in LOOPS:
        if loop.is_in_every_build or HAS_EVERY_READER:
            _, instructions, in_flight = loop.count()
            print(
                f"| {loop.operation} | {loop.format} | {instructions:.2f} |"
                f" {loop.aim or ''} | {in_flight / 1024:.0f} |"
            )
    print(f"tinygemm: {tinygemm_instructions():.2f}")
