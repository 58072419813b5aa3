"""`quantize` with --bits, --calibration and --imatrix, on a made-up model with known statistics."""

import json
import struct

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import lowbit
from commands import assert_refused, command, output_of
from helpers import normal
from lowbit._models import open_model

# Each matrix's shape, and its names in transformers and in llama.cpp.
MATRICES = [
    ((300, 256), "model.embed_tokens.weight", "token_embd.weight"),
    ((256, 256), "model.layers.0.self_attn.q_proj.weight", "blk.0.attn_q.weight"),
    ((256, 256), "model.layers.0.self_attn.v_proj.weight", "blk.0.attn_v.weight"),
    ((256, 96), "model.layers.0.mlp.down_proj.weight", "blk.0.ffn_down.weight"),
    ((2, 32, 256), "model.layers.0.mlp.experts.down_proj", "blk.0.ffn_down_exps.weight"),
]
TABLE, Q, V, NARROW, EXPERTS = (name for _, name, _ in MATRICES)
VALUES = {name: normal(*shape, seed=i) for i, (shape, name, _) in enumerate(MATRICES)}
GGUF_NAMES = {name: theirs for _, name, theirs in MATRICES}


def hessian(cols, seed):
    inputs = normal(2000, 8, seed=seed) @ normal(8, cols, seed=seed) + normal(2000, cols)
    inputs *= np.exp(normal(cols, seed=seed) / 2)
    return inputs.T @ inputs / 2000


HESSIANS = {"wide": hessian(256, 1), "narrow": hessian(96, 2), "other": hessian(256, 3)}
RECORDS = {
    TABLE: {"hessians": ["wide"], "sensitivities": [1]},
    Q: {"hessians": ["wide"], "sensitivities": [0.01]},
    V: {"hessians": ["wide"], "sensitivities": [100]},
    NARROW: {"hessians": ["narrow"], "sensitivities": [1]},
    EXPERTS: {"hessians": ["wide", "other"], "sensitivities": [1, 1]},
}


def write_statistics(path, records=RECORDS, version="1"):
    save_file(HESSIANS, path, {"lowbit.statistics": version, "lowbit.weights": json.dumps(records)})
    return path


def write_gguf(path, tensors, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def model(tmp_path):
    save_file(VALUES, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors"


@pytest.fixture
def in_gguf(tmp_path):
    return write_gguf(tmp_path / "m.gguf", {GGUF_NAMES[name]: own for name, own in VALUES.items()})


def quantized(source, *options):
    output = source.with_stem("out")
    output_of("quantize", source, output, *options)
    return open_model(str(output)).entries


def bits_of(*entries):
    return 8 * sum(e.kind.nbytes for e in entries) / sum(np.prod(e.kind.shape) for e in entries)


@pytest.mark.parametrize("bits", [2.7, 4.5, 6.25])
def test_bits_is_nearly_met_and_never_exceeded(model, in_gguf, bits):
    assert bits - 0.15 < bits_of(*quantized(model, "--bits", bits).values()) <= bits
    assert bits < bits_of(*quantized(in_gguf, "--bits", bits + 0.4).values()) <= bits + 0.4


def test_what_is_kept_or_named_counts_towards_the_bits(model):
    found = quantized(model, "--bits", 8, "--keep", "*mlp.down*", "--format-of", "*q_proj*=nvfp4")
    assert found[NARROW].kind.dtype == "float32"
    assert found[Q].kind.format.startswith("nvfp4")
    assert 7.8 < bits_of(*found.values()) <= 8
    assert_refused(
        "bits is 4.0, but this model needs at least 5.",
        "quantize",
        model,
        model.with_stem("x"),
        "--bits",
        4,
        "--keep",
        "*mlp.down*",
    )


def test_bits_go_to_the_head_or_where_the_statistics_say(model, tmp_path):
    found = quantized(model, "--bits", 4.5)
    assert bits_of(found[TABLE]) >= bits_of(found[Q], found[V])
    found = quantized(model, "--bits", 4.5, "--calibration", write_statistics(tmp_path / "s"))
    assert bits_of(found[Q]) < 3 and bits_of(found[V]) > 6


def test_each_matrix_and_expert_gets_its_own_hessian_under_either_name(model, in_gguf, tmp_path):
    options = ("--format", "q4_0", "--calibration", write_statistics(tmp_path / "s"))
    by_ours, by_theirs = quantized(model, *options), quantized(in_gguf, *options)
    for name, record in RECORDS.items():
        parts = zip(
            VALUES[name].reshape(len(record["hessians"]), -1, VALUES[name].shape[-1]),
            record["hessians"],
            strict=True,
        )
        expected = np.vstack(
            [lowbit.quantize(w, "q4_0", hessian=HESSIANS[h]).data for w, h in parts]
        )
        np.testing.assert_array_equal(by_ours[name].matrix().data, expected)
        np.testing.assert_array_equal(by_theirs[GGUF_NAMES[name]].matrix().data, expected)


def imatrices(folder):
    """The same sums in both kinds of file. The second expert saw no token."""
    squares = HESSIANS["wide"].diagonal()
    sums = {GGUF_NAMES[Q]: squares[None], GGUF_NAMES[EXPERTS]: np.stack([squares, 0 * squares])}
    older = struct.pack("<i", len(sums))
    for name, own in sums.items():
        older += (
            struct.pack(f"<i{len(name)}sii", len(name), name.encode(), 1, own.size) + own.tobytes()
        )
    (folder / "i.dat").write_bytes(older + struct.pack("<ii", 1, 0))
    tensors = {f"{name}.in_sum2": own for name, own in sums.items()}
    return folder / "i.dat", write_gguf(folder / "i.gguf", tensors, "imatrix")


def test_both_kinds_of_importance_matrix_are_read(in_gguf, tmp_path):
    squares = HESSIANS["wide"].diagonal()
    expected = {
        Q: [(VALUES[Q], squares)],
        EXPERTS: [(VALUES[EXPERTS][0], squares), (VALUES[EXPERTS][1], np.ones(256))],
    }
    for file in imatrices(tmp_path):
        said = output_of(
            "quantize", in_gguf, tmp_path / "o.gguf", "--format", "q4_k", "--imatrix", file
        )
        assert "without statistics" in said
        found = open_model(str(tmp_path / "o.gguf")).entries
        for name, parts in expected.items():
            data = np.vstack([lowbit.quantize(w, "q4_k", importance=v).data for w, v in parts])
            np.testing.assert_array_equal(found[GGUF_NAMES[name]].matrix().data, data)
        assert found[GGUF_NAMES[NARROW]].kind.format == "iq4_nl"


def test_statistics_that_are_not_this_models_are_refused(model, in_gguf, tmp_path):
    def refused(cause, flag, file, source=model):
        assert_refused(cause, "quantize", source, tmp_path / "out.gguf", flag, file)
        assert not (tmp_path / "out.gguf").exists()

    stats = tmp_path / "s"
    refused("is not a file that `lowbit calibrate` wrote", "--calibration", model)
    refused("has version 2", "--calibration", write_statistics(stats, version="2"))
    refused("is of another model", "--calibration", write_statistics(stats, {"a": RECORDS[Q]}))
    refused("has 1 x 96 inputs", "--calibration", write_statistics(stats, {Q: RECORDS[NARROW]}))
    refused(
        "is damaged",
        "--calibration",
        write_statistics(stats, {Q: {"hessians": ["lost"], "sensitivities": [1]}}),
    )
    stats.write_bytes(write_statistics(stats).read_bytes()[:-9])
    refused("is truncated", "--calibration", stats)
    older, newer = imatrices(tmp_path)
    refused("must be a GGUF file", "--imatrix", newer)
    older.write_bytes(older.read_bytes()[:-50])
    refused("is truncated", "--imatrix", older, in_gguf)
    refused("is not an importance matrix", "--imatrix", in_gguf, in_gguf)
    assert_refused("would be lost", "quantize", in_gguf, newer, "--imatrix", newer)


def test_a_format_that_is_asked_for_warns_where_it_is_ruinous(tmp_path):
    gains = np.ones(256, np.float32)
    gains[7] = 100
    tensors = {TABLE: VALUES[TABLE] / 10, Q: VALUES[Q] * 1e-3, "model.norm.weight": gains}
    save_file(tensors, tmp_path / "m.safetensors")

    def warnings_of(*options):
        return command(
            "quantize", tmp_path / "m.safetensors", tmp_path / "o.safetensors", *options
        ).stderr

    assert f"is coarse for the head, {TABLE}" in warnings_of("--format", "q4_0")
    assert f"% off on {Q}" in warnings_of("--format", "deepspeed")
    assert warnings_of("--format", "q8_0") == warnings_of("--bits", 4.5) == ""
    # Such a gain would make 256 activations share a scale that suits one.
    assert "_k" not in open_model(str(tmp_path / "o.safetensors")).entries[TABLE].kind.format
