import os
import platform

import pytest

import lowbit
from helpers import CHIPS, run_on, use_shim

ARM = platform.machine() in ("aarch64", "arm64")
X86_ISAS = ["avx2", "avx_vnni", "avx512", "avx512_vnni"]
ISAS = ["scalar", *(["neon", "dotprod", "i8mm"] if ARM else X86_ISAS)]
SHIMS = list(CHIPS)
# An emulator runs only what it is there for, and must have it.
EMULATED = os.environ.get("LOWBIT_TEST_ISAS")
if EMULATED:
    ISAS, SHIMS = EMULATED.split(","), []


@pytest.fixture
def configure(monkeypatch):
    """Gives lowbit a new context with these threads and environment, until the test ends."""

    def apply(threads=0, **environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        lowbit.set_num_threads(threads)

    yield apply
    monkeypatch.undo()
    lowbit.set_num_threads(0)


def use_isa(name, configure):
    configure(LOWBIT_MAX_ISA=name)
    if not lowbit.device_name().endswith(name):
        assert not EMULATED, f"{lowbit.device_name()} has no {name}"
        pytest.skip(f"this CPU has no {name}")
    return name


@pytest.fixture(params=ISAS)
def isa(request, configure):
    """Runs a test on the reference kernels, and on each instruction set's."""
    return use_isa(request.param, configure)


@pytest.fixture(params=SHIMS)
def gpu(request, monkeypatch):
    """Each vendor's kernels, on the shim that `make test` builds."""
    return use_shim(request.param, monkeypatch)


@pytest.fixture(params=[*ISAS, *SHIMS])
def back_end(request, configure, monkeypatch):
    """Runs a test that was written for the CPU on each instruction set, and on each shim."""
    if request.param in SHIMS:
        use_shim(request.param, monkeypatch)
        run_on(request.param, monkeypatch)
    else:
        use_isa(request.param, configure)
    return request.param


@pytest.fixture(params=[*ISAS, *SHIMS])
def device(request, configure, monkeypatch):
    """Each instruction set and each shim, for a test that places its own operands."""
    if request.param in SHIMS:
        return use_shim(request.param, monkeypatch)
    use_isa(request.param, configure)
    return "cpu"
