"""A model exported to a .pte, and run by ExecuTorch's own runtime."""

import ctypes

import pytest
import torch
from executorch.exir import to_edge
from executorch.runtime import Runtime
from torch import nn

import manual
from lowbit.torch import quantize_

TOKENS = torch.arange(24).reshape(2, 12) * 7 % 600


@pytest.fixture(scope="module")
def runtime(build):
    runtime = Runtime.get()
    ctypes.CDLL(str(build / "liblowbit_executorch.so"))
    return runtime


def tied_model(format, **options):
    model = nn.Sequential(
        nn.Embedding(600, 256), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 600, bias=False)
    )
    model[3].weight = model[0].weight
    return quantize_(model.requires_grad_(False), format, **options)


def exported(runtime, model, path):
    length = torch.export.Dim("length", max=64)
    program = torch.export.export(model, (TOKENS,), dynamic_shapes=({1: length},))
    path.write_bytes(to_edge(program).to_executorch().buffer)
    return runtime.load_program(path).load_method("forward")


@pytest.mark.parametrize("format", ["executorch:bits=4,group=32,zeros=yes", "q4_k", "fp8_e4m3"])
def test_the_runtime_gives_pytorchs_results_at_any_length(runtime, format, tmp_path):
    model = tied_model(format, prepack=False)
    method = exported(runtime, model, tmp_path / "model.pte")
    for tokens in (TOKENS, TOKENS[:, :2].contiguous(), TOKENS.repeat(1, 5)):
        torch.testing.assert_close(method.execute([tokens])[0], model(tokens), atol=1e-4, rtol=1e-5)
    # The tied weights are stored once.
    weights = model[0].weight.q.nbytes + model[1].weight.q.nbytes
    assert weights < (tmp_path / "model.pte").stat().st_size < weights + 10_000


def test_bad_input_fails_the_method_and_not_the_process(runtime, tmp_path, capfd):
    method = exported(runtime, tied_model("int4", prepack=False), tmp_path / "model.pte")
    with pytest.raises(RuntimeError):
        method.execute([TOKENS + 600])
    assert "indices[0] is 600, but table has 600 rows" in capfd.readouterr().err
    with pytest.raises(RuntimeError):
        exported(runtime, tied_model("int4"), tmp_path / "prepacked.pte").execute([TOKENS])
    assert "prepack=False" in capfd.readouterr().err


def test_the_manuals_example_runs(runtime, build):
    exec(manual.example("executorch.md", "py").replace("build/release", str(build)), {})
