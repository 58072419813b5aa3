"""compare, quantize, dequantize and info, run as a user runs them."""

import json
import resource
import subprocess
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lowbit
from commands import assert_refused, output_of
from helpers import assert_product, assert_same_bits, assert_same_planes, normal
from lowbit._models.gguf_files import GGUF_FORMATS

WEIGHTS = {
    "a.weight": normal(48, 256),
    "b.weight": normal(20, 96, seed=1).astype(ml_dtypes.bfloat16),
    "ragged.weight": normal(5, 33, seed=2).astype(np.float16),
    "a.bias": normal(48),
    "positions": np.arange(6).reshape(2, 3),
}


@pytest.fixture
def sharded(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    places = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(WEIGHTS)}
    for file in set(places.values()):
        own = {name: WEIGHTS[name] for name, place in places.items() if place == file}
        save_file(own, folder / file, {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


@pytest.fixture
def gguf_file(tmp_path):
    kinds = gguf.GGMLQuantizationType
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    for kind in (kinds.BF16, kinds.TQ1_0):
        writer.add_tensor(kind.name, gguf.quantize(normal(24, 256), kind), raw_dtype=kind)
    for name, format in GGUF_FORMATS.items():
        blocks = lowbit.quantize(normal(24, 256), format).data
        writer.add_tensor(name, blocks, raw_dtype=kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "model.gguf"


def test_a_gguf_file_is_multiplied_in_place(isa, gguf_file):
    x = normal(3, 256, seed=1)
    tensors = [t for t in gguf.GGUFReader(gguf_file).tensors if t.name in GGUF_FORMATS]
    assert {"Q4_0", "Q3_K", "IQ4_XS", "MXFP4"} < {tensor.name for tensor in tensors}
    for tensor in tensors:
        q = lowbit.wrap(GGUF_FORMATS[tensor.name], tensor.shape[::-1], tensor.data)
        assert np.shares_memory(q.data, tensor.data)
        assert_product(lowbit.matmul(x, q), x, gguf.dequantize(tensor.data, tensor.tensor_type))


def test_compare_gives_true_sizes_and_errors_and_says_what_it_skipped(sharded, tmp_path):
    formats = ("--format", "int4:group=32", "--format", "q4_k", "--format", "mxfp4")
    report = json.loads(
        output_of("compare", sharded, *formats, "--json", "--plot", tmp_path / "p.svg")
    )
    int4, q4_k, _ = report["formats"]
    matrices = [x.astype(np.float32) for name, x in WEIGHTS.items() if name.endswith("weight")]
    tensors = [lowbit.quantize(x, "int4:group=32") for x in matrices]
    noise = sum(
        np.sum((lowbit.dequantize(q) - x) ** 2) for q, x in zip(tensors, matrices, strict=True)
    )
    assert int4["bits_per_weight"] == 8 * sum(q.nbytes for q in tensors) / int4["weights"] > 4.5
    assert int4["relative_rms_error"] ** 2 == pytest.approx(
        noise / sum(np.sum(x**2) for x in matrices), 1e-4
    )
    assert int4["matmul_ms_m1"] > 0
    assert (q4_k["tensors"], q4_k["bits_per_weight"]) == (1, 4.5)
    assert q4_k["skipped"]["b.weight"] == "its columns come in blocks of 256"
    assert report["skipped"] == {
        "a.bias": "not a matrix: 1-dimensional",
        "positions": "not f32, f16 or bf16: int64",
    }
    assert "q4_k" in (tmp_path / "p.svg").read_text()


def test_compare_reads_gguf(gguf_file):
    table = output_of("compare", gguf_file)
    rows = [line.split() for line in table.splitlines() if "%" in line]
    assert {row[0].split(":")[0] for row in rows} == set(lowbit.formats())
    assert {int(row[1]) for row in rows} == {len(GGUF_FORMATS) + 2}


def test_ggufs_nvfp4_is_not_taken_for_torchaos():
    assert "NVFP4" not in GGUF_FORMATS
    assert GGUF_FORMATS["MXFP4"] == "gguf_mxfp4"


def test_quantize_and_dequantize_keep_every_tensor(sharded, tmp_path):
    small, plain = tmp_path / "small.safetensors", tmp_path / "plain.safetensors"
    said = output_of(
        "quantize", sharded, small, "--format", "q4_0", "--search", "mse", "--keep", "a.*"
    )
    assert "ragged.weight" in said
    assert "named by --keep" in said
    expected = lowbit.quantize(WEIGHTS["b.weight"], "q4_0", search="mse")
    assert_same_planes(lowbit.load(small)["b.weight"], expected)
    output_of("dequantize", small, plain)
    found = load_file(plain)
    assert found.keys() == WEIGHTS.keys()
    assert_same_bits(found.pop("b.weight"), lowbit.dequantize(expected, "bfloat16"))
    for name, array in found.items():
        assert_same_bits(array, WEIGHTS[name])
    assert plain.stat().st_mode == (sharded / "model.safetensors.index.json").stat().st_mode


def test_a_failed_run_leaves_the_input_and_the_older_output(tmp_path):
    source, output = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"a": normal(64, 512), "z": np.full((2, 32), np.nan, np.float32)}, source)
    output.write_bytes(b"older")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert_refused("z: quantize: x[0, 0] is NaN", "quantize", source, output)
    assert_refused("is the input", "quantize", source, source)
    assert_refused("unknown format", "quantize", source, output, "--format", "int9")

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert_refused("cannot be written", "quantize", source, output, preexec_fn=fill_the_disk)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_bad_file_gets_one_line(sharded, gguf_file):
    shard = sharded / "part-1.safetensors"
    whole = shard.read_bytes()
    for cause, content in {
        "is truncated": whole[:-9],
        "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
        "unknown type XY16": whole.replace(b'"BF16"', b'"XY16"'),
        "is empty": b"",
    }.items():
        shard.write_bytes(content)
        assert_refused(cause, "compare", sharded)
    shard.unlink()
    assert_refused("part-1.safetensors cannot be read", "compare", sharded)
    assert_refused("no such file", "compare", shard)

    whole = gguf_file.read_bytes()
    for size in (30, len(whole) - 500):
        gguf_file.write_bytes(whole[:size])
        assert_refused("is truncated", "compare", gguf_file)


def peak_megabytes(*arguments):
    # Not ru_maxrss, which a child inherits.
    program = (
        "import sys, lowbit.cli; lowbit.cli.main(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    words = [sys.executable, "-c", program, *map(str, arguments)]
    return int(subprocess.run(words, capture_output=True, check=True).stdout.split()[-1]) / 1e3


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_peak_memory_follows_the_largest_tensor_and_not_the_model(tmp_path):
    peaks = []
    for count in (2, 40):
        model, small, plain = (tmp_path / f"{name}.safetensors" for name in ("in", "q", "out"))
        save_file(dict.fromkeys(map(str, range(count)), normal(1024, 1024)), model)
        peaks.append(
            [
                peak_megabytes("quantize", model, small, "--format", "int8"),
                peak_megabytes("dequantize", small, plain),
                peak_megabytes("compare", model, "--format", "int8"),
            ]
        )
    assert (np.diff(peaks, axis=0) < 20).all(), peaks  # the larger model is 152 MB more


def test_info_explains_a_choice():
    said = output_of("info", "--format", "q4_k", "--shape", "64x512", "--batch", "3", "--in-place")
    with lowbit.trace() as kernels:
        lowbit.matmul(normal(3, 512), lowbit.quantize(normal(64, 512), "q4_k"), "int8")
    assert lowbit.device_name() in said
    assert [line.split()[0] for line in said.splitlines() if "chosen" in line] == kernels[1:]
    assert "weights are not FP8" in said or lowbit.device_name().endswith("scalar")
    assert_refused("blocks of 256", "info", "--format", "q4_k", "--shape", "64x100")
