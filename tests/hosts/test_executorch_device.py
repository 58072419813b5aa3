"""The static libraries in a C++ program with no exceptions, which counts its allocations."""

import os
import subprocess
from pathlib import Path
from typing import Literal

import executorch_programs as programs
import pytest
import torch
from executorch.exir import to_edge
from torch import Tensor, nn

from lowbit.torch import quantize_

NO_ALLOCATIONS = "0 allocations in 3 executions"


@pytest.fixture(scope="module")
def package_runner(build: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The package's runtime and its stock kernels exist only as shared libraries."""
    return programs.compile_with_package(
        tmp_path_factory.mktemp("package") / "runner",
        *(f"-I{programs.ROOT}/{folder}" for folder in ("include", "bindings/executorch/include")),
        *(programs.HELPERS / "runner.cpp", programs.HELPERS / "heap.cpp"),
        *(build / "liblowbit_executorch.a", build / "liblowbit.a", "-lexecutorch_threadpool"),
        *("-Wl,--no-as-needed", "-lexecutorch_kernels_quantized", "-lexecutorch_kernels_optimized"),
    )


@pytest.fixture(scope="module")
def source_runner(build: Path) -> Path:
    if "LOWBIT_EXECUTORCH_SOURCE" not in os.environ:
        pytest.skip("LOWBIT_EXECUTORCH_SOURCE does not name a checkout of ExecuTorch")
    folder = build / "executorch-device"
    root = f"-DLOWBIT_EXECUTORCH_ROOT={os.environ['LOWBIT_EXECUTORCH_SOURCE']}"
    subprocess.run(
        ["cmake", "-S", programs.HELPERS, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", root],
        check=True,
    )
    subprocess.run(["cmake", "--build", folder, "--target", "runner"], check=True)
    return folder / "runner"


@pytest.fixture(params=["package", "source"])
def runner(request: pytest.FixtureRequest) -> Path:
    path: Path = request.getfixturevalue(f"{request.param}_runner")
    return path


def run(runner: Path, kernels: str, pte: Path, tokens: Tensor, folder: Path) -> tuple[str, bytes]:
    """Gives what the runner printed, and the outputs' bytes if the method did not fail."""
    (folder / "input").write_bytes(programs.bytes_of([tokens]))
    command: list[str | Path] = [runner, kernels, pte, folder / "input", folder / "output"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert process.returncode in (0, 1), process.stderr
    if process.returncode == 1:
        return process.stderr, b""
    return process.stdout.strip(), (folder / "output").read_bytes()


def run_stock_program(runner: Path, kernels: str, name: str, folder: Path) -> str:
    pte = programs.folder() / f"{name}.pte"
    printed, outputs = run(runner, kernels, pte, programs.inputs(name)[0], folder)
    assert outputs == programs.bytes_of(programs.stock_results()[name][0]), printed
    return printed


@pytest.mark.parametrize("kernels", ["registered", "scoped"])
@pytest.mark.parametrize("name", programs.DECOMPOSED + programs.TORCHAO)
def test_stock_programs_take_nothing_from_the_heap(
    runner: Path, kernels: str, name: str, tmp_path: Path
) -> None:
    assert run_stock_program(runner, kernels, name, tmp_path) == NO_ALLOCATIONS


def test_the_counter_sees_an_allocation_in_a_kernel(runner: Path, tmp_path: Path) -> None:
    assert run_stock_program(runner, "wasteful", "one", tmp_path) == "3 allocations in 3 executions"


def test_linking_alone_registers_nothing(runner: Path, tmp_path: Path) -> None:
    pte = programs.folder() / "plain.pte"
    printed, _ = run(runner, "stock", pte, programs.inputs("plain")[0], tmp_path)
    assert "Missing operator" in printed


@pytest.mark.parametrize("kernels", ["registered", "scoped"])
def test_lowbits_kernel_is_the_one_that_runs(runner: Path, kernels: str, tmp_path: Path) -> None:
    pte = programs.folder() / "one.pte"
    printed, _ = run(runner, kernels, pte, torch.full((2, 37), 37), tmp_path)
    assert "lowbit: indices[0] is 37, but the table has 37 rows" in printed


@pytest.mark.parametrize(
    ("format", "activations"),
    [("int4:group=32,zeros=yes,scale=bf16", "int8"), ("q4_k", "float"), ("fp8_e4m3", "fp8")],
)
def test_lowbits_own_operators_take_nothing_from_the_heap(
    runner: Path, format: str, activations: Literal["float", "int8", "fp8"], tmp_path: Path
) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(600, 256), nn.Linear(256, 600))
    quantize_(model.requires_grad_(False), format, activations=activations, prepack=False)
    tokens = torch.randint(600, (2, 40))
    pte = tmp_path / "model.pte"
    pte.write_bytes(to_edge(torch.export.export(model, (tokens,))).to_executorch().buffer)
    printed, outputs = run(runner, "registered", pte, tokens, tmp_path)
    assert printed == NO_ALLOCATIONS
    result = torch.frombuffer(bytearray(outputs), dtype=torch.float32)
    torch.testing.assert_close(result, model(tokens).flatten(), atol=1e-4, rtol=1e-5)

    # This refusal is the core's, which throws and catches it under a host that cannot.
    printed, _ = run(runner, "registered", pte, torch.full_like(tokens, 600), tmp_path)
    assert "indices[0] is 600, but table has 600 rows" in printed
