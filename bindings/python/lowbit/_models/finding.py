"""From what a user calls a model to the files that its tensors start from."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from lowbit import _shards
from lowbit._abi import Error

# What comes with the weights: the config, the tokenizer and the like.
COMPANIONS = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py", "LICENSE*", "README*")
_ALL_PARTS = re.compile(r"-\d{5}(?=-of-\d{5}\.\w+$)")


def _best_gguf(names: Iterable[str]) -> str | None:
    """The one that llama.cpp takes from a repository."""
    sidecar = re.compile(r"mmproj|imatrix|mtp-")
    models = sorted(n for n in names if n.endswith(".gguf") and not sidecar.search(Path(n).name))
    for tag in ("Q4_K_M", "Q8_0"):
        for name in models:
            if re.search(rf"(^|[-./]){tag}[.-]", name, re.IGNORECASE):
                return name
    return next(iter(models), None)


def _in_folder(folder: Path, file: str | None) -> list[Path]:
    if file is not None:
        if not (folder / file).exists():
            raise Error(f"{folder} has no file {file}")
        return _shards.all_parts(folder / file)
    if entry_paths := _shards.entry_files(folder):
        return entry_paths
    best = _best_gguf(path.name for path in folder.iterdir())
    return [] if best is None else _shards.all_parts(folder / best)


def _download(repository: str, file: str | None, options: Mapping[str, Any]) -> list[Path]:
    """Each try asks for as little as it can: a repository may hold a model in many forms."""
    from huggingface_hub import list_repo_files, snapshot_download

    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(repository, allow_patterns=list(patterns), **options))

    def fetch_with_parts(name: str) -> list[Path]:
        companions = () if name.endswith(".gguf") else COMPANIONS
        folder = fetch(_ALL_PARTS.sub("-*", glob.escape(name)), *companions)
        if name.endswith(".json") and (folder / name).exists():
            beside = PurePosixPath(name).parent
            fetch(
                *(str(beside / shard) for shard in set(_shards.places_in(folder / name).values()))
            )
        return _in_folder(folder, name)

    if file is not None:
        return fetch_with_parts(file)
    folder = fetch(_shards.WHOLE, *COMPANIONS)
    for name in (_shards.WHOLE, _shards.INDEX):
        if (folder / name).exists():
            return fetch_with_parts(name)
    if entry_paths := _shards.entry_files(fetch("*.safetensors")):
        return entry_paths
    asked = {key: options[key] for key in ("revision", "token") if key in options}
    best = _best_gguf(list_repo_files(repository, **asked))
    return [] if best is None else fetch_with_parts(best)


def _from_hub(name: str, file: str | None, options: Mapping[str, Any]) -> list[Path]:
    try:
        return _download(name, file, options)
    except Error:
        raise
    except Exception as refusal:  # the hub's client raises its HTTP library's errors too
        cause = (str(refusal).strip() or type(refusal).__name__).splitlines()[0]
        raise Error(f"{name} is no file or folder, and the hub says: {cause}") from None


def entry_files(name: str, file: str | None, download: Mapping[str, Any]) -> list[Path]:
    """Safetensors files, an index of them, or the parts of a GGUF file."""
    path = Path(name).expanduser()
    if path.is_dir():
        found = _in_folder(path, file)
    elif path.exists() and file is None:
        found = _shards.all_parts(path)
    elif path.exists():
        raise Error(f"{name} is a file, so it has no file {file} in it")
    elif path.suffix in (".safetensors", ".gguf", ".json") or name.startswith(("/", ".", "~")):
        raise Error(f"there is no such file or folder: {name}")
    else:
        found = _from_hub(name, file, download)
    if not found:
        raise Error(f"{name} has no safetensors or GGUF file")
    return found
