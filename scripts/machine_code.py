"""The GPU kernels as their compilers left them: instructions, registers and memory.

cuobjdump and nvdisasm must be on the PATH for NVIDIA's, and LLVM 22's tools for AMD's.
"""

from __future__ import annotations

import functools
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str  # with no predicate
    target: int | None  # of a branch
    goes_on: bool  # to the next one, at least sometimes


@dataclass(frozen=True)
class Kernel:
    name: str  # its body's type, with no namespaces
    listing: str
    registers: int  # of a thread
    shared_bytes: int  # static
    private_bytes: int  # spilled registers, and arrays that did not stay in any

    @functools.cached_property
    def instructions(self) -> list[Instruction]:
        return _sass(self.listing) or _amdgcn(self.listing)


@dataclass(frozen=True)
class Multiprocessor:
    registers: int  # in all
    register_step: int  # a thread gets a multiple of this
    shared_bytes: int
    reserved_bytes: int  # of shared memory, for each block
    threads: int

    def resident_blocks(self, kernel: Kernel, threads: int, dynamic_bytes: int) -> int:
        registers = -(-kernel.registers // self.register_step) * self.register_step
        shared = kernel.shared_bytes + dynamic_bytes + self.reserved_bytes
        return min(
            self.registers // (registers * threads),
            self.shared_bytes // max(shared, 1),
            self.threads // threads,
        )


# On NVIDIA's chips from Hopper on, a kernel's static size includes the reserved kilobyte.
MULTIPROCESSORS = {
    "sm_90": Multiprocessor(64 << 10, 8, 228 << 10, 0, 2048),
    "gfx942": Multiprocessor(128 << 10, 8, 64 << 10, 0, 2048),
    "gfx950": Multiprocessor(128 << 10, 8, 160 << 10, 0, 2048),
}


def output(*command: str | Path, **options: str) -> str:
    done = subprocess.run(
        command,
        check=True,
        text=True,
        capture_output=True,
        cwd=options.get("cwd"),
        input=options.get("input"),
    )
    return done.stdout


def nvidia_kernels(binary: Path, chip: str, function: str | None = None) -> list[Kernel]:
    """Every kernel of a library or a cubin, or the one with that mangled name."""
    dump = functools.partial(
        output, "cuobjdump", "-arch", chip, *(["-fun", function] if function else []), binary
    )
    listings = _sections(r"Function : (\w+)", dump("-sass"))
    pattern = r"Function (\w+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)"
    usage = {name: rest for name, *rest in re.findall(pattern, dump("-res-usage"))}
    return [
        Kernel(
            name,
            listings[symbol],
            int(usage[symbol][0]),
            int(usage[symbol][2]),
            int(usage[symbol][1]),
        )
        for symbol, name in _short_names(list(listings)).items()
    ]


def amd_kernels(library: Path, chip: str) -> list[Kernel]:
    found = []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(library, folder)
        output("llvm-objdump-22", "--offloading", library.name, cwd=folder)
        for path in Path(folder).glob(f"*{chip}"):
            listings = _sections(r"<(_Z\w+)>:", output("llvm-objdump-22", "-d", path))
            notes = output("llvm-readelf-22", "--notes", path).split("\n  - .a")[1:]
            fields = [dict(re.findall(r"^    \.(\w+): +(\w+)$", note, re.M)) for note in notes]
            names = _short_names([own["name"] for own in fields])
            found += [
                Kernel(
                    names[own["name"]],
                    listings[own["name"]],
                    int(own["vgpr_count"]),
                    int(own["group_segment_fixed_size"]),
                    int(own["private_segment_fixed_size"]),
                )
                for own in fields
            ]
    return found


@functools.cache
def kernels(build: Path, chip: str) -> list[Kernel]:
    if chip.startswith("sm_"):
        return nvidia_kernels(build / "liblowbit_cuda.so", chip)
    return amd_kernels(build / "liblowbit_rocm.so", chip)


def named(among: list[Kernel], pattern: str) -> list[Kernel]:
    found = [kernel for kernel in among if re.match(pattern, kernel.name)]
    if not found:
        raise LookupError(f"no kernel is named like {pattern}")
    return found


def _sections(pattern: str, text: str) -> dict[str, str]:
    parts = re.split(pattern, text)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def _short_names(symbols: list[str]) -> dict[str, str]:
    """Such as "Bags<FusedReader<4,2>>", where an enumerator is its number."""
    plain = output("c++filt", input="\n".join(symbols))
    plain = re.sub(
        r"\w+::|\(anonymous namespace\)::|\((?:\w+::|\(anonymous namespace\)::)+\w+\)| ", "", plain
    )
    names = [re.sub(r"^voidkernel<(.*)>\(.*", r"\1", line) for line in plain.splitlines()]
    return dict(zip(symbols, names, strict=True))


def _sass(listing: str) -> list[Instruction]:
    found = []
    for address, predicate, text in re.findall(r"/\*(\w{4,})\*/ +(@\S+ +)?([^;]+?) *;", listing):
        opcode, _, operands = text.partition(" ")
        target = int(operands.split()[-1], 16) if opcode.startswith("BRA") else None
        # ptxas leaves a long loop by a predicated "call" that skips one branch, and never returns.
        if opcode.startswith("CALL.REL") and int(operands.split()[-1], 16) == int(address, 16) + 32:
            text, target = f"BRA {operands}", int(address, 16) + 32
        leaves = opcode in ("BRA", "EXIT") or opcode.startswith(("BRX", "RET"))
        is_conditional = predicate != "" or (opcode == "BRA" and "," in operands)
        found.append(Instruction(int(address, 16), text, target, is_conditional or not leaves))
    return found


def _amdgcn(listing: str) -> list[Instruction]:
    lines = re.findall(r"^\t(.+?) *// (\w+):[^<\n]*(?:<\w+\+0x(\w+)>)?", listing, re.M)
    start = int(lines[0][1], 16)
    return [
        Instruction(
            int(address, 16) - start,
            text,
            int(target, 16) if target else None,
            not text.startswith(("s_branch", "s_endpgm", "s_setpc")),
        )
        for text, address, target in lines
    ]
