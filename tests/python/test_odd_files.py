"""Every part of each kind of file that lowbit parses is made odd in turn. The file must then be
read as before, or refused with a lowbit.Error."""

import contextlib
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lowbit
from helpers import normal
from lowbit._models import open_model
from lowbit._recipes.imatrix import read_imatrix
from lowbit._recipes.statistics import read_statistics

FIXTURES = Path(__file__).parents[1] / "fixtures/quantized_models"
ODD_VALUES = (None, "odd", -1, 0, 0.5, 2**70, [[]], {"odd": 1})


def variants(value):
    """Copies of some JSON, each with one part replaced or left out."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, own in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from ({**value, key: odd} for odd in variants(own))
    elif isinstance(value, list):
        for i, own in enumerate(value[:2]):
            yield value[:i] + value[i + 1 :]
            yield from ([*value[:i], odd, *value[i + 1 :]] for odd in variants(own))


def outcomes(read, inputs):
    """Each input that is not refused, with what was read. Some must be, and some not."""
    inputs, accepted = list(inputs), []
    for given in inputs:
        with contextlib.suppress(lowbit.Error):
            accepted.append((given, read(given)))
    assert 0 < len(accepted) < len(inputs)
    return accepted


@pytest.mark.parametrize(
    "name", ["awq", "ct_int3_zeros", "ct_nvfp4", "fp8_blocks", "gptq", "nf4", "torchao_int3"]
)
def test_another_tools_settings(name, tmp_path):
    shutil.copytree(FIXTURES / name, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())

    def read(settings):
        text = json.dumps({**config, "quantization_config": settings})
        (tmp_path / "config.json").write_text(text)
        return open_model(str(tmp_path)).entries["model.layers.0.mlp.up_proj.weight"].values()

    expected = read(config["quantization_config"])
    for settings, values in outcomes(read, variants(config["quantization_config"])):
        assert np.array_equal(values, expected), settings


def test_a_checkpoints_metadata(tmp_path):
    path, q = tmp_path / "m.safetensors", lowbit.quantize(normal(2, 64), "int4:zeros=yes")
    lowbit.save(path, {"w": q})
    planes, metadata = load_file(path), safe_open(path, "np").metadata()

    def read(listed):
        save_file(planes, path, {**metadata, "lowbit.tensors": json.dumps(listed)})
        return {n: lowbit.dequantize(t) for n, t in lowbit.load(path).items() if n == "w"}

    for listed, found in outcomes(read, variants(json.loads(metadata["lowbit.tensors"]))):
        assert listed == {} or np.array_equal(found["w"], lowbit.dequantize(q)), listed


def test_statistics(tmp_path):
    record = {"hessians": ["h", "h"], "sensitivities": [1, 2], "other_names": ["a.experts.1.w"]}

    def read(listed):
        metadata = {"lowbit.statistics": "1", "lowbit.weights": json.dumps(listed)}
        save_file({"h": np.eye(4, dtype=np.float32)}, tmp_path / "s", metadata)
        return read_statistics(tmp_path / "s")

    for listed, found in outcomes(read, variants({"w": record})):
        assert all(i.moments.cols == 4 for inputs in found.values() for i in inputs), listed


def test_an_older_importance_matrix(tmp_path):
    whole = struct.pack("<ii1sii4f", 1, 1, b"w", 1, 4, 1, 2, 3, 4)
    cut = [whole[:size] for size in range(len(whole))]
    changed = [
        whole[:at] + bytes([byte]) + whole[at + 1 :]
        for at in range(len(whole))
        for byte in (0, 2, 0x7F, 0xFF)
    ]

    def read(content):
        (tmp_path / "i.dat").write_bytes(content)
        return read_imatrix(tmp_path / "i.dat", [])

    assert not set(cut) & {content for content, _ in outcomes(read, cut + changed)}
