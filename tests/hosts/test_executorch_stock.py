"""Programs that were exported with no thought of lowbit, on liblowbit_executorch.so."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import executorch_programs as programs
import pytest
import torch
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.scalar_type import ScalarType
from executorch.runtime import Runtime

Capture = pytest.CaptureFixture[str]


@pytest.fixture(scope="module")
def library(build: Path) -> Path:
    return build / "liblowbit_executorch.so"


@pytest.fixture(scope="module")
def runtime(library: Path) -> Runtime:
    runtime = Runtime.get()
    ctypes.CDLL(str(library))
    return runtime


def check_against_stock(results: programs.Results) -> None:
    for name, runs in results.items():
        for ours, stock in zip(runs, programs.stock_results()[name], strict=True):
            assert [(t.shape, t.dtype) for t in ours] == [(t.shape, t.dtype) for t in stock], name
            assert programs.bytes_of(ours) == programs.bytes_of(stock), name


def lookups_in(results: programs.Results) -> int:
    """The tied tables are read by the binding, and not by the core."""
    runs = (run for name in results if not name.startswith("tied") for run in results[name])
    return sum(map(len, runs))


def operators_in(name: str) -> set[str]:
    file = deserialize_pte_binary((programs.folder() / f"{name}.pte").read_bytes())
    return {f"{used.name}.{used.overload}" for used in file.program.execution_plan[0].operators}


def test_the_programs_use_every_operator() -> None:
    real = {name.partition(".")[0] for name in operators_in("smollm2")}
    assert real == {
        f"quantized_decomposed::embedding_{width}" for width in ("byte", "4bit", "2bit")
    }
    used = set().union(*map(operators_in, ("int8", "4bit", "2bit", "plain", "tied")))
    assert used >= {
        f"quantized_decomposed::embedding_{width}.{overload}"
        for width in ("byte", "4bit", "2bit")
        for overload in ("out", "dtype_out")
    }
    assert used >= {
        f"torchao::{kind}_embedding_{bits}bit.out"
        for kind in ("", "_shared")
        for bits in range(1, 9)
    }


def test_results_are_the_stock_kernels_bit_for_bit(library: Path) -> None:
    names = programs.DECOMPOSED + programs.TORCHAO
    results, lookups = programs.run_in_new_process(names, [library])
    assert tuple(results) == names
    assert lookups == lookups_in(results)
    check_against_stock(results)


def test_narrow_scales_may_have_a_float32_output(runtime: Runtime) -> None:
    method = runtime.load_program(programs.folder() / "misread.pte").load_method("forward")
    outputs = method.execute(programs.inputs("misread"))
    assert len(outputs) == 16
    assert programs.bytes_of(outputs[::2]) == programs.bytes_of(outputs[1::2])


@pytest.mark.parametrize("is_first", [True, False])
def test_stock_kernels_may_load_before_or_after(
    library: Path, is_first: bool, tmp_path: Path
) -> None:
    torchao = programs.compile_with_package(
        tmp_path / "libtorchao.so", "-shared", "-fPIC", programs.HELPERS / "torchao_stand_in.cpp"
    )
    stock: list[str | Path] = ["stock", torchao]
    order = [library, *stock] if is_first else [*stock, library]
    results, lookups = programs.run_in_new_process(["one", "plain_int32", "tied_int32"], order)
    assert lookups == lookups_in(results)
    check_against_stock(results)


@pytest.mark.parametrize(("name", "rows"), [("one", 37), ("plain_int32", 11), ("tied", 11)])
def test_a_bad_index_fails_the_method(
    runtime: Runtime, name: str, rows: int, capfd: Capture
) -> None:
    method = runtime.load_program(programs.folder() / f"{name}.pte").load_method("forward")
    (tokens,) = programs.inputs(name)
    for index in (-1, rows, torch.iinfo(tokens.dtype).min):
        bad = tokens.clone()
        bad[0, 3] = index
        with pytest.raises(RuntimeError):
            method.execute([bad])
        assert f"indices[3] is {index}, but the table has {rows} rows" in capfd.readouterr().err
    fresh = runtime.load_program(programs.folder() / f"{name}.pte").load_method("forward")
    check_against_stock({name: [fresh.execute([tokens])]})


def refusal(runtime: Runtime, name: str, pte: bytes, capfd: Capture) -> str:
    method = runtime.load_program(pte).load_method("forward")
    with pytest.raises(RuntimeError):
        method.execute(programs.inputs(name))
    return capfd.readouterr().err


@pytest.mark.parametrize(
    ("name", "word", "value", "cause"),
    [
        ("plain_int32", 0, 0, "has 0 for the magic number"),
        ("plain_int32", 1, 1, "has 1 for the kind"),
        ("plain_int32", 2, 2, "has 2 for the version"),
        ("plain_int32", 3, 4, "has 4 for the bits, but this operator reads 3"),
        ("plain_int32", 5, 256, "has 256 for the longest block"),
        ("plain_int32", 15, 1, "has 1 for an unused word"),
        ("tied_int32", 1, 3, "has 3 for the kind"),  # KleidiAI's layout
        ("tied_int32", 3, 1, "bytes after its header, but its shape needs"),
        ("tied_int32", 4, 2, "has 2 for the flag for a bias"),
        ("tied_int32", 5, 4, "has 4 for nr"),
    ],
)
def test_another_header_is_refused(
    runtime: Runtime, name: str, word: int, value: int, cause: str, capfd: Capture
) -> None:
    pte = bytearray((programs.folder() / f"{name}.pte").read_bytes())
    start = programs.bytes_of([torch.tensor([6712, 1 if "tied" in name else 2], dtype=torch.int32)])
    at = pte.index(start) + 4 * word
    pte[at : at + 4] = value.to_bytes(4, "little")
    assert cause in refusal(runtime, name, bytes(pte), capfd)


def setting(**fields: object) -> Callable[[Any], None]:
    return lambda value: vars(value).update(fields)


# The exporter refuses most of these, so they are made by editing an argument of the first lookup.
@pytest.mark.parametrize(
    ("name", "argument", "edit", "cause"),
    [
        ("one", 0, setting(scalar_type=ScalarType.CHAR), "the weight is Char, but must be Byte"),
        ("one", 0, setting(sizes=[37 * 32], dim_order=[0]), "the weight has 1 axes"),
        ("one", 0, setting(dim_order=[1, 0]), "the weight is not contiguous"),
        ("one", 0, setting(sizes=[36, 32]), "the scales have 37 rows, but the table has 36"),
        ("one", 1, setting(scalar_type=ScalarType.INT), "the scales are Int"),
        ("one", 1, setting(sizes=[37, 0]), "0 groups do not divide a row of 64 columns"),
        ("one", 2, setting(scalar_type=ScalarType.HALF), "are Half, but the scales are Float"),
        ("one", 2, setting(sizes=[37, 1]), "do not have the scales' shape"),
        ("one", 6, setting(int_val=ScalarType.HALF.value), "dtype is Half, but out is Float"),
        ("one", 7, setting(sizes=[2, 37, 32]), "out cannot take the result's shape"),
        ("plain_int32", 0, setting(sizes=[63]), "63 bytes cannot hold torchao's header"),
        ("plain_int32", 1, setting(int_val=12), "its shape needs 12 times 84"),
        ("plain_int32", 2, setting(int_val=1 << 62), "no table is [11, 4611686018427387904]"),
        ("plain_int32", 3, setting(scalar_type=ScalarType.HALF), "the scales are Half, not Float"),
        ("tied_int32", 1, setting(int_val=0), "group_size is 0"),
        ("tied_int32", 1, setting(int_val=32), "but its shape needs"),
        ("tied_int32", 2, setting(int_val=17), "its shape needs 3 times"),
    ],
)
def test_what_cannot_be_read_is_refused(
    runtime: Runtime,
    name: str,
    argument: int,
    edit: Callable[[Any], None],
    cause: str,
    capfd: Capture,
) -> None:
    file = deserialize_pte_binary((programs.folder() / f"{name}.pte").read_bytes())
    plan = file.program.execution_plan[0]
    calls = (instruction.instr_args for instruction in plan.chains[0].instructions)
    lookup = next(call for call in calls if "embedding" in plan.operators[call.op_index].name)
    edit(plan.values[lookup.args[argument]].val)
    assert cause in refusal(runtime, name, bytes(serialize_pte_binary(file)), capfd)
