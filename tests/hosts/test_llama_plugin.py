"""The plug-in inside stock llama.cpp's own programs, as `make llama-plugin` leaves them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lowbit.torch
from commands import output_of

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "bench"))
from llama_models import MODELS, TOOLS  # noqa: E402

PLUGIN = ROOT / "build/llama/libggml-lowbit.so"
GGML = ROOT / "build/ggml-source/ggml"
SMALL, EXPERTS = MODELS[1], MODELS[3]


def run(*command, **variables):
    done = subprocess.run(
        list(map(str, command)),
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def complete(model, *options, **variables):
    prompt = ("-p", "The capital of France is", "-n", 8, "--temp", 0, "-no-cnv", "-c", 256)
    return run(TOOLS / "llama-completion", "-m", model.path(), "-v", *prompt, *options, **variables)


@pytest.mark.parametrize("model", [SMALL, EXPERTS], ids=str)
def test_a_real_model_answers_from_lowbits_buffer_in_one_split(model):
    done = complete(model, LD_PRELOAD=PLUGIN)
    assert "Paris" in done.stdout
    sizes = dict(re.findall(r"(\w+) model buffer size = +([\d.]+) MiB", done.stderr))
    # Only norms and routers are elsewhere, and the tied table is stored once.
    assert 0.95 < float(sizes["LOWBIT"]) * 2**20 / model.path().stat().st_size < 1.05
    assert set(re.findall(r" splits = (\d+)", done.stderr)) == {"1"}
    assert re.search("Flash Attention.* enabled", done.stderr)
    assert "second copy" not in done.stderr


def test_stock_llama_cpp_runs_a_file_that_lowbit_wrote(tmp_path):
    output_of("quantize", SMALL.path("F16"), tmp_path / "ours.gguf", "--bits", 6)
    prompt = ("-p", "What is the capital of France?", "-n", 12, "--temp", 0, "-st", "-c", 256)
    assert "Paris" in run(TOOLS / "llama-completion", "-m", tmp_path / "ours.gguf", *prompt).stdout


def test_pytorch_refuses_by_name_an_architecture_that_transformers_cannot_read():
    with pytest.raises(lowbit.Error, match=r"transformers cannot make a model .* a granitemoe"):
        lowbit.torch.from_pretrained(EXPERTS.path())


def test_pytorch_runs_llama_cpps_file_still_packed(tmp_path):
    program = f"""
import lowbit.torch, transformers
model = lowbit.torch.from_pretrained("{SMALL.path()}")
assert sum(parameter.nbytes for parameter in model.parameters()) < 5e6
model.save_pretrained("{tmp_path}")
model = lowbit.torch.from_pretrained("{tmp_path}")
tokenizer = transformers.AutoTokenizer.from_pretrained("{tmp_path}")
prompt = tokenizer("The capital of France is", return_tensors="pt")
print(tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0]))
"""
    assert "Paris" in run(sys.executable, "-c", program).stdout


def test_without_repacking_lowbit_reads_the_file_in_place():
    done = complete(SMALL, "--no-repack", LD_PRELOAD=PLUGIN, LOWBIT_VERBOSE=1)
    assert "Paris" in done.stdout
    assert "LOWBIT model buffer" not in done.stderr
    assert re.search("matmul.i8_rows.* chosen", done.stderr)


def test_llama_bench_loads_it_as_a_back_end():
    options = ("-m", SMALL.path(), "-p", 8, "-n", 2, "-r", 1)
    assert "| lowbit " in run(TOOLS / "llama-bench", *options, GGML_BACKEND_PATH=PLUGIN).stdout


def test_a_host_whose_ggml_is_not_global_loads_it():
    program = f"""
import ctypes
llama = ctypes.CDLL("{TOOLS}/libllama.so")
assert llama.ggml_backend_load(b"{PLUGIN}") and llama.ggml_backend_load(b"{PLUGIN}")
assert llama.ggml_backend_reg_count() == 2
"""
    run(sys.executable, "-c", program)


def test_a_program_with_no_ggml_hears_nothing():
    assert run("true", LD_PRELOAD=PLUGIN).stderr == ""


@pytest.mark.parametrize(
    ("operator", "kernel"),
    [("MUL_MAT", "matmul"), ("MUL_MAT_ID", "matmul"), ("GET_ROWS", "embedding")],
)
def test_ggmls_own_tests_pass(operator, kernel):
    quantized = r"type(_a)?=([it]?q\d|mxfp4|nvfp4)"
    command = (TOOLS / "test-backend-ops", "-b", "CPU", "-o", operator, "-p", quantized)
    done = run(*command, GGML_BACKEND_PATH=PLUGIN, LOWBIT_VERBOSE=1)
    passed, total = re.search(r"(\d+)/(\d+) tests passed", done.stdout).groups()
    assert passed == total
    assert len(re.findall(f"{kernel}.* chosen", done.stderr)) > 20


OTHER_GGMLS = {
    "version": (
        "CMakeLists.txt",
        r"GGML_VERSION_PATCH \d+",
        "GGML_VERSION_PATCH 99",
        "built for ggml",
    ),
    "operators": ("include/ggml.h", "GGML_OP_DUP,", "GGML_OP_DUP, GGML_OP_NEW,", "other structs"),
    "structs": (
        "src/ggml-backend-impl.h",
        "struct ggml_backend_buffer_i {",
        "struct ggml_backend_buffer_i { void *added;",
        "other structs",
    ),
}


@pytest.mark.parametrize("difference", OTHER_GGMLS)
def test_built_for_another_ggml_it_declines_and_the_host_runs_as_before(difference, tmp_path):
    name, old, new, message = OTHER_GGMLS[difference]
    other = tmp_path / "ggml"
    for part in ("include", "src"):
        (other / part).mkdir(parents=True)
        for header in (GGML / part).glob("*.h"):
            shutil.copy(header, other / part)
    shutil.copy(GGML / "CMakeLists.txt", other)
    (other / name).write_text(re.sub(old, new, (other / name).read_text()))
    # The plug-in's own CMake file, over the library that is built already.
    (tmp_path / "CMakeLists.txt").write_text(f"""
cmake_minimum_required(VERSION 3.21)
project(other CXX)
add_library(lowbit INTERFACE)
target_include_directories(lowbit INTERFACE {ROOT}/include {ROOT}/bindings/cpp)
target_link_libraries(lowbit INTERFACE {PLUGIN.parent}/liblowbit.so.0)
include(GNUInstallDirs)
set(LOWBIT_GGML_SOURCE {other})
add_subdirectory({ROOT}/bindings/ggml/plugin plugin)
""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja")
    run("cmake", "--build", tmp_path / "build")
    done = complete(SMALL, LD_PRELOAD=tmp_path / "build" / PLUGIN.name)
    assert re.search(f"lowbit: the plug-in is off: .*{message}", done.stderr)
    assert "LOWBIT model buffer" not in done.stderr
    assert done.stdout == complete(SMALL).stdout
