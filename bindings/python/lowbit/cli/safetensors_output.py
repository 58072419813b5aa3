"""Writing a model as one safetensors file, or as a folder that from_pretrained loads."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

import lowbit
from lowbit._checkpoint import COLUMN_ORDER, PERMUTED, Writer, check_name
from lowbit._entries import Entry, Quantized
from lowbit._files import replacing
from lowbit._models.finding import COMPANIONS
from lowbit._models.importers import SETTINGS_FILES
from lowbit._models.model import Model
from lowbit._safetensors import Spec
from lowbit._shards import INDEX, WHOLE

_WEIGHTS_FILE = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors(\.index\.json)?")


def _fill(draft: Path, entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> list[str]:
    """Gives the names that the file has, which are those of planes."""
    stored = {}
    for name, entry in entries.items():
        if entry.column_order is None:
            stored[name] = entry
        else:
            stored[name + PERMUTED] = entry
            order = entry.column_order
            stored[name + COLUMN_ORDER] = Entry(Spec.of(name, order), order.view)
    writer = Writer(draft, {name: entry.kind for name, entry in stored.items()}, metadata)
    for name, entry in stored.items():
        writer.put(name, entry.read())
    with draft.open("rb") as file:
        os.fsync(file)  # now, so that no wait comes between the renaming of a folder's files
    return list(writer.file.specs)


def write_file(path: Path, model: Model, entries: Mapping[str, Entry]) -> list[Path]:
    check_name(path)
    with replacing(path) as draft:
        _fill(draft, entries, model.metadata)
    return [path]


def _shards_of(entries: Mapping[str, Entry], most_bytes: float) -> dict[str, dict[str, Entry]]:
    shards: list[dict[str, Entry]] = []
    room = 0.0
    for name, entry in entries.items():
        if not shards or entry.kind.nbytes > room:
            shards.append({})
            room = most_bytes
        shards[-1][name] = entry
        room -= entry.kind.nbytes
    if len(shards) == 1:
        return {WHOLE: shards[0]}
    return {f"model-{i + 1:05}-of-{len(shards):05}.safetensors": s for i, s in enumerate(shards)}


def _as_json(content: object) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def _companions(model: Model, is_quantized: bool) -> dict[str, bytes]:
    """The config, the tokenizer and the like. What described the older weights is left behind."""
    if not model.config:
        return {}
    files = {
        path.name: path.read_bytes()
        for pattern in COMPANIONS
        for path in model.folder.glob(pattern)
        if path.is_file() and path.name not in SETTINGS_FILES and not path.match("*.index.json")
    }
    config = dict(model.config)
    older = config.pop("quantization_config", None) or {}
    if isinstance(text_config := config.get("text_config"), dict):
        config["text_config"] = {k: v for k, v in text_config.items() if k != "quantization_config"}
    if is_quantized:
        is_ours = older.get("quant_method") == "lowbit"
        config["quantization_config"] = older if is_ours else {"quant_method": "lowbit"}
    return {**files, "config.json": _as_json(config)}


def _check_nothing_is_lost(folder: Path, names: Collection[str], model: Model) -> None:
    there = sorted(folder.iterdir()) if folder.is_dir() else []
    weights = [path for path in there if _WEIGHTS_FILE.fullmatch(path.name)]
    inputs = [path for path in (*model.files, model.folder / "config.json") if path.exists()]
    for path in there:
        if (path.name not in names and path not in weights) or not path.exists():
            continue
        if any(map(path.samefile, inputs)):
            raise lowbit.Error(f"{path} is an input, which would be lost; name another output")
        if not weights:
            raise lowbit.Error(
                f"{path} would be overwritten, and is no model's; name another folder"
            )


def write_folder(
    folder: Path, model: Model, entries: Mapping[str, Entry], shard_mb: float
) -> list[Path]:
    """No file appears until all of them are written."""
    if not shard_mb > 0:
        raise lowbit.Error(f"--shard-mb is {shard_mb}, but must be more than 0")
    shards = _shards_of(entries, shard_mb * 1e6)
    texts = _companions(model, any(isinstance(e.kind, Quantized) for e in entries.values()))
    _check_nothing_is_lost(folder, {*shards, *texts}, model)
    with ExitStack() as drafts:

        def draft_of(name: str) -> Path:
            return drafts.enter_context(replacing(folder / name, makes_folder=True))

        metadata = {**model.metadata, "format": "pt"}
        places = {
            name: file
            for file, own in shards.items()
            for name in _fill(draft_of(file), own, metadata)
        }
        if len(shards) > 1:
            total = sum(entry.kind.nbytes for entry in entries.values())
            texts[INDEX] = _as_json({"metadata": {"total_size": total}, "weight_map": places})
        for name, text in texts.items():
            draft_of(name).write_bytes(text)
    # An older model's files would be taken for this one's.
    for path in folder.iterdir():
        if _WEIGHTS_FILE.fullmatch(path.name) and path.name not in {*shards, *texts}:
            path.unlink()
    return [folder / name for name in shards]
