"""GGUF files in and out, against the gguf package."""

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from commands import assert_refused, output_of
from helpers import normal

Type = gguf.GGMLQuantizationType
TENSORS = {
    "blk.0.attn_q.weight": (Type.F16, (8, 256)),
    "blk.0.ffn_up_exps.weight": (Type.BF16, (3, 8, 64)),
    "blk.0.ffn_gate_inp.weight": (Type.F32, (3, 64)),
    "blk.0.attn_norm.weight": (Type.F32, (64,)),
    "stacked": (Type.Q8_0, (4, 8, 64)),
    "list": (Type.Q4_0, (64,)),
    "no_kernel": (Type.TQ1_0, (2, 256)),
}


def write(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_token_list(["a", "é"])
    writer.add_token_scores([0.5, -1.0])
    writer.add_context_length(77)
    for name, (kind, shape) in TENSORS.items():
        values = normal(np.prod(shape[:-1], dtype=int), shape[-1]).reshape(shape)
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def metadata_of(path):
    return {key: (f.types, f.contents()) for key, f in gguf.GGUFReader(path).fields.items()}


@pytest.fixture
def whole(tmp_path):
    return write(tmp_path / "whole.gguf")


def test_every_rank_and_type_decodes_in_its_shape(whole, tmp_path):
    output_of("dequantize", whole, tmp_path / "plain.safetensors")
    output_of("dequantize", whole, tmp_path / "plain.gguf")
    found, again = load_file(tmp_path / "plain.safetensors"), tensors_of(tmp_path / "plain.gguf")
    for name, tensor in tensors_of(whole).items():
        assert found[name].shape == TENSORS[name][1]
        np.testing.assert_array_equal(found[name].astype(np.float32), values_of(tensor))
        np.testing.assert_array_equal(values_of(again[name]), values_of(tensor))


def test_gguf_output_has_ggmls_bytes_and_the_same_metadata(whole, tmp_path):
    output_of("quantize", whole, tmp_path / "out.gguf")
    before, after = tensors_of(whole), tensors_of(tmp_path / "out.gguf")
    assert list(after) == list(before)
    for name, tensor in before.items():
        is_layer = name.endswith(("q.weight", "exps.weight"))
        expected = gguf.quantize(values_of(tensor), Type.Q4_0) if is_layer else tensor.data
        assert after[name].tensor_type == (Type.Q4_0 if is_layer else tensor.tensor_type)
        np.testing.assert_array_equal(after[name].data, expected)
    kept, written = metadata_of(whole), metadata_of(tmp_path / "out.gguf")
    del kept["GGUF.kv_count"]
    assert {key: written[key] for key in kept} == kept
    assert "general.file_type" in written
    assert_refused("GGUF has no type for int4", "quantize", whole, "o.gguf", "--format", "int4")


def test_a_split_file_is_read_whole_or_refused(whole, tmp_path):
    write(tmp_path / "m.gguf", split_max_tensors=4)
    first, second = (tmp_path / f"m-0000{i}-of-00002.gguf" for i in (1, 2))
    for source, output in ((whole, "a.gguf"), (second, "b.gguf")):
        output_of("quantize", source, tmp_path / output)
    assert (tmp_path / "a.gguf").read_bytes() == (tmp_path / "b.gguf").read_bytes()
    second.unlink()
    assert_refused("m-00002-of-00002.gguf is missing", "info", first)
    assert_refused("a model with 2 parts", "info", first.rename(tmp_path / "renamed.gguf"))


def test_one_unknown_type_is_listed_and_copied_where_it_can_be(whole, tmp_path):
    tensor = tensors_of(whole)["stacked"]
    stored, content = tensor.data.tobytes(), bytearray(whole.read_bytes())
    content[tensor.field.offset + sum(part.nbytes for part in tensor.field.parts[:4])] = 43
    source = tmp_path / "newer.gguf"
    source.write_bytes(content)
    listed = "1 (GGUF type 43 is unknown):\n  stacked"
    assert f"Left out {listed}" in output_of("dequantize", source, tmp_path / "o.safetensors")
    assert f"Copied unread {listed}" in output_of("quantize", source, tmp_path / "o.gguf")
    assert stored in (tmp_path / "o.gguf").read_bytes()
    assert listed in output_of("info", tmp_path / "o.gguf")


def test_a_gguf_name_gets_a_gguf_file_from_any_input(tmp_path):
    save_file({"w": normal(4, 64)}, tmp_path / "m.safetensors")
    said = output_of("quantize", tmp_path / "m.safetensors", tmp_path / "o.gguf")
    assert "llama.cpp cannot run it" in said
    expected = gguf.quantize(normal(4, 64), Type.Q4_0)
    np.testing.assert_array_equal(tensors_of(tmp_path / "o.gguf")["w"].data, expected)
