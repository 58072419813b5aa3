"""What the compilers made of the GPU kernels, and how the real modules behave without a GPU."""

import ctypes
import math
import re
from pathlib import Path

import pytest

import lowbit
import machine_code
from machine_code import output
from modules import AMD, BUILD, NVIDIA

# Enumerators are numbers here: the FP8 type, or the 16-bit type.
E4M3, FNUZ, E5M2 = (f"Fp8Gemm<{n}," for n in (2, 3, 4))
F16, BF16 = r"SlabGemm<\d,2,", r"SlabGemm<\d,3,|WeightOnlyGemm"
NVIDIA_ALL = {
    **dict.fromkeys((E4M3, FNUZ, E5M2, F16), r"HMMA\.16816\.F32 "),
    BF16: r"HMMA\.16816\.F32\.BF16",
}
CDNA = {
    **dict.fromkeys((E4M3, FNUZ, E5M2, F16), r"v_mfma_f32_16x16x16_?f16"),
    BF16: r"v_mfma_f32_16x16x16_?bf16",
}


def with_fp8(type):
    widest = f"{type}128,128,"
    return {
        **CDNA,
        type: "v_mfma_f32_(16x16x32|32x32x16)_fp8_fp8",
        widest: "v_mfma_f32_32x32x16_fp8_fp8",
    }


MATRIX_INSTRUCTIONS = {
    "sm_80": NVIDIA_ALL,
    "sm_89": {**NVIDIA_ALL, E4M3: r"QMMA\.16832\.F32\.E4M3\.E4M3"},
    "sm_90": NVIDIA_ALL,  # on this and the next, ptxas turns the FP8 mma.sync into f16 ones
    "sm_100": NVIDIA_ALL,
    "sm_120": {**NVIDIA_ALL, E4M3: r"QMMA\.16832\.F32\.E4M3\.E4M3"},
    "gfx90a": CDNA,
    "gfx942": with_fp8(FNUZ),
    "gfx950": with_fp8(E4M3),
    "gfx1100": {
        **dict.fromkeys((E4M3, FNUZ, E5M2, F16), "v_wmma_f32_16x16x16_f16"),
        BF16: "v_wmma_f32_16x16x16_bf16",
    },
}
WIDE_LOAD = r"LD(G|GSTS)?\.E\S*\.128|(global|flat)_load_(dwordx4|b128)"
WIDE_STORE = r"STG?\.E\.128|(global|flat)_store_(dwordx4|b128)"

every_chip = pytest.mark.parametrize("chip", NVIDIA + AMD)


def lacking(chip, pattern, instruction):
    kernels = machine_code.named(machine_code.kernels(BUILD, chip), pattern)
    return [kernel.name for kernel in kernels if not re.search(instruction, kernel.listing)]


@every_chip
def test_products_use_matrix_instructions(chip):
    for pattern, instruction in MATRIX_INSTRUCTIONS[chip].items():
        assert lacking(chip, pattern, instruction) == []


@every_chip
def test_memory_moves_sixteen_bytes_at_a_time(chip):
    movers = "Quantize(Tuned|LongRows)|PackedEmbedding|ReplaceRows|CopyPlane"
    assert lacking(chip, f"{movers}|Matvec|.*Gemm", WIDE_LOAD) == []
    assert lacking(chip, f"{movers}|Decode|Bags", WIDE_STORE) == []


# Chips, kernels, and the most bytes that a thread of those may keep outside its registers.
KNOWN_SPILLS = [
    ("", "QuantizeCells<true>", math.inf),  # the search of GGUF's blocks keeps arrays of trials
    ("sm_120", "Fp8Gemm<3,64,64,128,true>", 16),
    # Both of these bags spill outside their loop over rows.
    ("sm_80", "Bags<ZeroPointReader<StoredCodes<Codes<4,2,4>", 8),
    ("gfx1100", "Bags<QuotientReader<Codes<8,0,8>,3>", 40),
    # RDNA 3's operands take four times the registers of the other chips'.
    ("gfx1100", r"SlabGemm<[02],\d,64,", 80),
    ("gfx1100", "Fp8Gemm<[23],64,128,", 160),
]


@every_chip
def test_no_kernel_spills(chip):
    kernels = machine_code.kernels(BUILD, chip)
    assert len(kernels) > 100
    spills = {kernel.name: kernel.private_bytes for kernel in kernels if kernel.private_bytes}
    for chips, pattern, most in KNOWN_SPILLS:
        if chip.startswith(chips):
            spills = {
                name: n for name, n in spills.items() if n > most or not re.match(pattern, name)
            }
    assert spills == {}


@pytest.mark.parametrize("chip", NVIDIA)
def test_static_shared_memory_is_as_small_as_a_launch_takes_it_to_be(chip):
    for kernel in machine_code.named(
        machine_code.kernels(BUILD, chip), "Matvec|(Slab|Fp8|WeightOnly)Gemm"
    ):
        assert kernel.shared_bytes <= 8 << 10, kernel.name


def test_the_cuda_module_has_ptx_and_needs_no_cuda_library():
    assert f"{NVIDIA[-1]}.ptx" in output("cuobjdump", "-lptx", BUILD / "liblowbit_cuda.so")
    assert "libcu" not in output("readelf", "-d", BUILD / "liblowbit_cuda.so")


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_without_a_driver_the_device_says_why_and_the_cpu_works(vendor, monkeypatch):
    if Path("/dev/nvidiactl" if vendor == "cuda" else "/dev/kfd").exists():
        pytest.skip("this machine has the driver")
    module = BUILD / f"liblowbit_{vendor}.so"
    assert output("nm", "-D", "--defined-only", module).count(" T ") == 1
    ctypes.CDLL(str(module))
    monkeypatch.setenv("LOWBIT_MODULE_PATH", str(BUILD))
    with pytest.raises(lowbit.Error, match=f"{vendor} has no driver or no device: ."):
        lowbit.to_device([[1.0]], vendor)
    assert lowbit.device_count(vendor) == 0
    assert lowbit.dequantize(lowbit.quantize([[1.0]], "fp8_e4m3")) == 1
