"""Other tools' checkpoints, against those tools' own values. tests/fixtures makes them."""

import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import lowbit
from commands import assert_refused, output_of
from helpers import normal
from lowbit._entries import Quantized
from lowbit._models import open_model

FOLDER = Path(__file__).parents[1] / "fixtures/quantized_models"
DOWN = "model.layers.0.mlp.down_proj"
FORMATS = {
    "auto_round": "int4:group=32,zeros=yes,scale=f16",
    "awq": "int4:group=32,zeros=yes,scale=f16",
    "ct_fp8_rows": "fp8_e4m3:group=row",
    "ct_fp8_tensor": "fp8_e4m3:group=tensor",
    "ct_int3_zeros": "int3:group=32,zeros=yes,scale=bf16",
    "ct_int4": "int4:group=32,zeros=no,scale=bf16",
    "ct_int8": "int8:group=192,zeros=no,scale=bf16",
    "ct_mxfp4": "mxfp4:swizzled=no",
    "ct_nvfp4": "nvfp4:swizzled=no",
    "fp8_blocks": "fp8_e4m3:group=128x128",
    "gpt_oss": "mxfp4:swizzled=no",
    "gptq": "int4:group=32,zeros=no,scale=f16",
    "gptq_3bit": "int3:group=32,zeros=yes,scale=f16",
    "gptq_experts": "int4:group=32,zeros=no,scale=f16",
    "nf4": "nf4:group=64",
    "nf4_nested": "nf4:group=64",
    "torchao_int3": "int3:group=32,zeros=yes,scale=bf16",
    "torchao_int8": "int8:group=192,zeros=no,scale=f32",
}


def values_in(path):
    return {name: entry.values() for name, entry in open_model(str(path)).entries.items()}


def edited(name, folder, change=None, **settings):
    """A copy of a fixture, with its tensors and its quantization_config changed."""
    shutil.copytree(FOLDER / name, folder)
    if change is not None:
        tensors = {k: np.array(v) for k, v in lowbit.load(folder / "model.safetensors").items()}
        change(tensors)
        lowbit.save(folder / "model.safetensors", tensors)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] |= settings
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_every_fixture_is_listed():
    assert {path.name for path in FOLDER.iterdir()} == set(FORMATS)


@pytest.mark.parametrize("name", FORMATS)
def test_values_are_the_tools_own_and_stay_packed(name):
    entries = open_model(str(FOLDER / name)).entries
    packed = {key: entry for key, entry in entries.items() if isinstance(entry.kind, Quantized)}
    assert {entry.kind.format for key, entry in packed.items() if "down" in key} == {FORMATS[name]}
    expected = load_file(FOLDER / name / "expected")
    assert packed.keys() & expected.keys()
    for key in packed.keys() & expected.keys():
        values = packed[key].values()
        cols = values.shape[-1]
        found = values @ np.cos(np.arange(2.0 * cols) ** 2 % 101).reshape(cols, 2)
        # The tools round each value to bf16 or f16. One step of 8-bit codes would be 0.7%.
        assert np.linalg.norm(found - expected[key]) < 0.003 * np.linalg.norm(expected[key]), key


@pytest.mark.parametrize(
    "name", ["gptq_3bit", "gpt_oss", "ct_nvfp4", "ct_fp8_rows", "torchao_int3"]
)
def test_every_command_takes_them_and_rounds_nothing(name, tmp_path):
    source, before = FOLDER / name, values_in(FOLDER / name)
    assert FORMATS[name] in output_of("info", source)
    assert "int8" in output_of("compare", source, "--format", "int8")
    output_of("quantize", source, f"{tmp_path}/ours/", "--keep", "*", "--shard-mb", "0.01")
    output_of("dequantize", tmp_path / "ours", f"{tmp_path}/plain/", "--dtype", "float32")
    after = lowbit.load(tmp_path / "plain")
    assert after.keys() == before.keys()
    for key, values in before.items():
        np.testing.assert_array_equal(after[key], values)
    configs = [
        json.loads((tmp_path / each / "config.json").read_text()) for each in ("ours", "plain")
    ]
    assert [config.get("quantization_config") for config in configs] == [
        {"quant_method": "lowbit"},
        None,
    ]


def nibbles_down(words):
    return (words[:, None, :] >> np.arange(0, 32, 4)[:, None] & 15).reshape(-1, words.shape[1])


def words_down(nibbles):
    shifted = (
        nibbles.reshape(-1, 8, nibbles.shape[1]).astype(np.uint32)
        << np.arange(0, 32, 4, np.uint32)[:, None]
    )
    return shifted.sum(1, np.uint32).view(np.int32)


def test_activation_order_is_the_same_matrix_with_its_inputs_shuffled(tmp_path):
    shuffle = np.random.default_rng(0).permutation(192)

    def shuffled(tensors):
        tensors[f"{DOWN}.qweight"] = words_down(nibbles_down(tensors[f"{DOWN}.qweight"])[shuffle])
        tensors[f"{DOWN}.g_idx"] = (shuffle // 32).astype(np.int32)

    folder = edited("gptq", tmp_path / "gptq", shuffled, desc_act=True)
    expected = values_in(FOLDER / "gptq")[f"{DOWN}.weight"][:, shuffle]
    output_of("quantize", folder, tmp_path / "ours.safetensors")
    for path in (folder, tmp_path / "ours.safetensors"):
        np.testing.assert_array_equal(values_in(path)[f"{DOWN}.weight"], expected)
    assert f"{DOWN}.weight" not in lowbit.load(tmp_path / "ours.safetensors")


def test_both_of_gptqs_zero_conventions(tmp_path):
    def one_more(tensors):
        for name in [name for name in tensors if name.endswith("qzeros")]:
            tensors[name] = words_down(nibbles_down(tensors[name].T) + 1).T

    expected = values_in(FOLDER / "gptq")[f"{DOWN}.weight"]
    first = edited("gptq", tmp_path / "v1")
    second = edited("gptq", tmp_path / "v2", one_more, checkpoint_format="gptq_v2")
    np.testing.assert_array_equal(values_in(second)[f"{DOWN}.weight"], expected)
    for folder in (first, second):  # symmetric zero points show which it is
        (folder / "config.json").unlink()
        np.testing.assert_array_equal(values_in(folder)[f"{DOWN}.weight"], expected)
    (edited("gptq_3bit", tmp_path / "bare") / "config.json").unlink()
    assert_refused("nothing says if its zero points are less 1", "info", tmp_path / "bare")


@pytest.mark.parametrize(
    ("shape", "grid", "block"),
    [
        ((256, 4096), (2, 32), (128, 128)),
        ((200, 300), (2, 3), (128, 128)),
        ((4, 512), (4, 2), (1, 256)),
    ],
)
@pytest.mark.parametrize("scale_type", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e8m0fnu])
def test_fp8_blocks_in_a_lone_file(shape, grid, block, scale_type, tmp_path):
    codes = normal(*shape).astype(ml_dtypes.float8_e4m3fn)
    scales = np.exp(normal(*grid)).astype(scale_type)
    lowbit.save(tmp_path / "m.safetensors", {"a.weight": codes, "a.weight_scale_inv": scales})
    spread = np.kron(scales.astype(np.float32), np.ones(block, np.float32))[: shape[0], : shape[1]]
    found = values_in(tmp_path / "m.safetensors")
    assert list(found) == ["a.weight"]
    np.testing.assert_array_equal(found["a.weight"], codes.astype(np.float32) * spread)


def test_modelopts_tensor_scale_multiplies(tmp_path):
    def as_modelopt(tensors):
        tensors[f"{DOWN}.weight"] = tensors.pop(f"{DOWN}.weight_packed")
        tensors[f"{DOWN}.weight_scale_2"] = 1 / tensors.pop(f"{DOWN}.weight_global_scale")

    found = values_in(edited("ct_nvfp4", tmp_path / "m", as_modelopt, quant_method="modelopt"))
    expected = values_in(FOLDER / "ct_nvfp4")
    np.testing.assert_array_equal(found[f"{DOWN}.weight"], expected[f"{DOWN}.weight"])


def without(part):
    return lambda tensors: tensors.pop(f"{DOWN}.{part}")


def shortened(part):
    return lambda tensors: tensors.update({f"{DOWN}.{part}": tensors[f"{DOWN}.{part}"][:-1]})


@pytest.mark.parametrize(
    ("name", "change", "settings", "cause"),
    [
        ("gptq", None, {"quant_method": "aqlm"}, "quantized with aqlm, but"),
        ("gptq", None, {"checkpoint_format": "marlin"}, "checkpoint_format is marlin"),
        ("gptq", without("qzeros"), {}, "down_proj cannot be read as GPTQ: it has no qzeros"),
        ("gptq", without("scales"), {}, "a scheme that lowbit does not know"),
        ("gptq", without("g_idx"), {"desc_act": True}, "has no g_idx"),
        ("gptq", shortened("qzeros"), {}, r"qzeros is \[5, 8\], but must be \[6, 8\]"),
        ("awq", None, {"version": "GEMV"}, "its version is gemv"),
        ("ct_int4", without("weight_shape"), {}, "it has no _shape"),
        ("ct_int4", without("weight_scale"), {}, "a scheme that lowbit does not know"),
        ("ct_int4", None, {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("ct_int3_zeros", without("weight_zero_point"), {}, "has no weight_zero_point"),
        ("ct_nvfp4", without("weight_global_scale"), {}, "it has no _global_scale"),
        (
            "ct_nvfp4",
            lambda t: t.update({f"{DOWN}.pre_quant_scale": normal(192)}),
            {},
            "pre_quant_scale",
        ),
        ("fp8_blocks", without("weight_scale_inv"), {}, "it has no scale"),
        ("nf4", shortened("weight.absmax"), {}, "its absmax is"),
        ("torchao_int3", lambda tensors: None, {}, "metadata does not describe it"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(name, change, settings, cause, tmp_path):
    with pytest.raises(lowbit.Error, match=cause):
        open_model(str(edited(name, tmp_path / "m", change, **settings)))


def test_an_unknown_scheme_is_not_taken_for_weights(tmp_path):
    mlx = {
        "a.weight": np.ones((8, 8), np.uint32),
        "a.scales": normal(8, 1),
        "a.biases": normal(8, 1),
    }
    save_file(mlx, tmp_path / "m.safetensors")
    for command in ("quantize", "dequantize"):
        cause = (
            "a is quantized in a scheme that lowbit does not know: its tensors are biases, scales"
        )
        assert_refused(cause, command, tmp_path / "m.safetensors", tmp_path / "out.safetensors")
    assert not (tmp_path / "out.safetensors").exists()
