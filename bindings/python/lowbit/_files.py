"""Reading a JSON file, and writing any file so that it appears whole or not at all."""

from __future__ import annotations

import json
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from lowbit._abi import Error

_OPEN_FILES = Path("/proc/self/fd")


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as refusal:
        raise Error(f"{path} cannot be read: {refusal.strerror}") from None
    except (RecursionError, ValueError) as refusal:
        raise Error(f"{path} is not valid JSON: {refusal}") from None
    if not isinstance(content, dict):
        raise Error(f"{path} holds a {type(content).__name__}, but must hold a JSON object")
    return content


def _remove(path: Path) -> None:
    if path.exists():  # `missing_ok` would still raise in a folder that cannot be written
        path.unlink()


def _open_nameless(folder: Path) -> int | None:
    """A file that vanishes with the process, however that ends. None if the system has none."""
    if hasattr(os, "O_TMPFILE") and _OPEN_FILES.is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    return None


def _give_name(descriptor: int, name: Path) -> None:
    # Only when it is given a folder's descriptor does os.link follow the link.
    folder = os.open(_OPEN_FILES, os.O_RDONLY)
    try:
        os.link(str(descriptor), name, src_dir_fd=folder)
    finally:
        os.close(folder)


def _mode_of(target: Path) -> int | None:
    """The permissions of the file that is to be replaced, if there is one."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(f"{target} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}")
    return stat.S_IMODE(mode)


@contextmanager
def replacing(path: Path, *, makes_folder: bool = False) -> Iterator[Path]:
    """Gives an empty file to write, which takes `path`'s place if the block ends well.

    A link is followed, and an older file's permissions are kept. With `makes_folder`, the file's
    folder is made too, and only then.
    """
    mode = _mode_of(path)
    target = Path(os.path.realpath(path))
    folder = next(filter(Path.exists, target.parents)) if makes_folder else target.parent
    hidden = folder / f".lowbit-{secrets.token_hex(8)}.part"
    with ExitStack() as cleanup:
        cleanup.callback(_remove, hidden)
        nameless = _open_nameless(folder)
        try:
            flags = os.O_CREAT | os.O_EXCL | os.O_RDWR
            descriptor = os.open(hidden, flags, 0o666) if nameless is None else nameless
        except OSError as refusal:
            raise OSError(refusal.errno, refusal.strerror, str(path)) from None
        cleanup.callback(os.close, descriptor)
        if mode is not None:
            os.fchmod(descriptor, mode | stat.S_IRUSR | stat.S_IWUSR)

        yield hidden if nameless is None else _OPEN_FILES / str(nameless)

        if mode is not None:
            os.fchmod(descriptor, mode)
        os.fsync(descriptor)
        target.parent.mkdir(parents=True, exist_ok=True)
        if nameless is not None:
            _give_name(nameless, hidden)
        hidden.replace(target)
