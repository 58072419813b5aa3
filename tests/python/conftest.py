import pytest

import lowbit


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


@pytest.fixture(params=["scalar", "avx2"])
def isa(request, configure):
    """Runs a test on the reference kernels, and on each instruction set's."""
    configure(LOWBIT_MAX_ISA=request.param)
    if request.param != "scalar" and f"quantize.{request.param}" not in lowbit.kernels():
        pytest.skip(f"this CPU has no {request.param}")
    return request.param
