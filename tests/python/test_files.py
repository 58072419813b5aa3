"""Finding a model's files, and writing the command's output."""

import json
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import lowbit
from commands import assert_refused, command, output_of
from helpers import normal
from lowbit._models import finding, open_model

NAMES = {"a.weight": "m-00001-of-00002.safetensors", "b.weight": "m-00002-of-00002.safetensors"}
SAVED_AS = {
    "with a mark": lambda text: text.encode("utf-8-sig"),
    "in UTF-16": lambda text: text.encode("utf-16"),
    "with CRLF and spaces": lambda text: (text.replace("\n", " \t\r\n") + "\r\n\r\n").encode(),
}


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for name, file in NAMES.items():
        save_file({name: normal(8, 64)}, folder / file)
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": NAMES}, indent=1)
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "note": "é"}, indent=1))
    (folder / "tokenizer.json").write_text("{}")
    return folder


def names_in(path, **options):
    return list(open_model(str(path), **options).entries)


def test_a_folder_of_links_to_the_input_or_of_other_files_loses_nothing(model, tmp_path):
    links, other = tmp_path / "links", tmp_path / "other"
    links.mkdir()
    for path in model.iterdir():
        (links / path.name).symlink_to(path)
    assert_refused("config.json is an input", "quantize", model, links)
    other.mkdir()
    (other / "tokenizer.json").write_text("mine")
    assert_refused("tokenizer.json would be overwritten", "quantize", model, other)
    assert [path.read_text() for path in other.iterdir()] == ["mine"]


def test_part_of_a_model_is_the_whole_or_is_refused(model):
    assert names_in(model / NAMES["b.weight"]) == list(NAMES)
    index = model / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {**NAMES, "c.weight": NAMES["a.weight"]}}))
    assert_refused("lists c.weight in m-00001-of-00002.safetensors, but no shard", "info", model)
    index.unlink()
    (model / NAMES["b.weight"]).unlink()
    assert_refused("m-00002-of-00002.safetensors is missing", "info", model)


def test_a_folders_file_is_the_one_that_transformers_takes(model):
    save_file({"whole": normal(2, 2)}, model / "model.safetensors")
    assert names_in(model) == ["whole"]
    assert names_in(model, file="model.safetensors.index.json") == list(NAMES)


@pytest.mark.parametrize(
    ("files", "taken"),
    [
        (["m.F16.gguf", "m.Q4_K_M.gguf", "m.Q8_0.gguf"], ["m.Q4_K_M.gguf"]),
        (["mmproj-Q8_0.gguf", "n-f16.gguf"], ["n-f16.gguf"]),
        (["q/Q8_0-00001-of-00002.gguf", "q/Q8_0-00002-of-00002.gguf"], None),
        (["model.safetensors", "consolidated.safetensors", "m.gguf"], ["model.safetensors"]),
    ],
)
def test_only_the_files_that_a_host_would_take_are_downloaded(files, taken, tmp_path, monkeypatch):
    from huggingface_hub.utils import filter_repo_objects

    def download(repository, allow_patterns, revision):
        assert (repository, revision) == ("owner/name", "v2")
        for name in filter_repo_objects(files, allow_patterns=allow_patterns):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repository, revision: files)
    found = finding.entry_files("owner/name", None, {"revision": "v2"})
    assert found == [tmp_path / name for name in taken or files]
    assert found == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert tmp_path / files[0] in finding.entry_files("owner/name", files[0], {"revision": "v2"})


@pytest.mark.parametrize("way", SAVED_AS)
def test_json_reads_the_same_however_it_was_saved(model, way):
    for path in model.glob("*.json"):
        path.write_bytes(SAVED_AS[way](path.read_text()))
    opened = open_model(str(model))
    assert (list(opened.entries), opened.config["note"]) == (list(NAMES), "é")


@pytest.mark.parametrize("content", ["{", "[]", '{"quantization_config": 4}'])
def test_a_bad_config_gets_one_line(model, content):
    (model / "config.json").write_text(content)
    assert_refused("config.json", "info", model)


def test_a_folder_gets_the_config_and_tokenizer_and_loses_an_older_models_shards(model, tmp_path):
    out = tmp_path / "new/out"
    output_of("quantize", model, f"{out}/", "--shard-mb", "0.0003")
    assert len(list(out.glob("model-0000?-of-00002.safetensors"))) == 2
    assert lowbit.load(out).keys() == NAMES.keys()
    output_of("quantize", model, out)
    assert sorted(os.listdir(out)) == ["config.json", "model.safetensors", "tokenizer.json"]


def test_the_outputs_path_keeps_its_mode_and_its_link(model, tmp_path):
    private, link = tmp_path / "private.safetensors", tmp_path / "link.safetensors"
    private.touch(0o600)
    link.symlink_to(private)
    output_of("quantize", model, link)
    assert link.is_symlink()
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    assert lowbit.load(private).keys() == NAMES.keys()


def test_an_output_that_would_lose_something_or_lie_is_refused(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert_refused("not a regular file", "quantize", model, tmp_path / "pipe")
    assert_refused("not a regular file", "info", tmp_path / "pipe")
    assert_refused("cannot end in .pt", "quantize", model, tmp_path / "out.pt")
    for output in (model, model / "model.safetensors.index.json", model / "config.json"):
        assert_refused("is the input", "quantize", model, output)
    assert sorted(os.listdir(tmp_path)) == ["model", "pipe"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a draft has a name")
@pytest.mark.parametrize("output", ["out.safetensors", "out.gguf", "out/"])
@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_nothing_stays_when_it_is_killed_while_writing(model, tmp_path, output, ending):
    program = (
        "import os, signal, sys, lowbit.cli;"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"  # the tests may be running under nohup
        f"lowbit.quantize = lambda *_, **__: os.kill(os.getpid(), {ending.value});"
        "lowbit.cli.main(sys.argv[1:])"
    )
    words = [sys.executable, "-c", program, "quantize", model, f"{tmp_path}/{output}"]
    assert subprocess.run(words, check=False).returncode in (-ending, 128 + ending)
    assert os.listdir(tmp_path) == ["model"]


def test_a_pattern_that_keeps_nothing_gets_a_warning(model, tmp_path):
    result = command("quantize", model, tmp_path / "out.safetensors", "--keep", "a", "--keep", "b*")
    assert (result.returncode, result.stderr.count("\n")) == (0, 1)
    assert "--keep a matches no tensor" in result.stderr


def test_a_type_of_under_a_byte_is_copied_and_listed(tmp_path):
    header = {
        "w": {"dtype": "F32", "shape": [1, 32], "data_offsets": [0, 128]},
        "f4": {"dtype": "F4", "shape": [2, 4], "data_offsets": [128, 132]},
    }
    text = json.dumps(header).encode()
    source, out = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    source.write_bytes(len(text).to_bytes(8, "little") + text + bytes(128) + b"fp4s")
    assert "float4_e2m1fn):\n  f4" in output_of("quantize", source, out)
    copied = open_model(str(out)).entries["f4"]
    assert (copied.kind.shape, copied.read().tobytes()) == ((2, 4), b"fp4s")
    with pytest.warns(UserWarning, match="left out.*: f4"):
        np.testing.assert_array_equal(lowbit.load(source)["w"], np.zeros((1, 32)))
