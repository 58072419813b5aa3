from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowbit._entries import FLOATS, Entry, Quantized

if TYPE_CHECKING:
    from lowbit._models.gguf_files import GgufContents


@dataclass
class Model:
    files: list[Path]  # that its tensors come from, with any index
    entries: dict[str, Entry] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # with the reason, as in the next
    unused: dict[str, str] = field(default_factory=dict)
    layouts: set[str] = field(default_factory=set)  # other tools', that were imported
    metadata: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)  # transformers'
    gguf: GgufContents | None = None

    @property
    def folder(self) -> Path:
        return self.files[0].parent

    def stored_type(self, name: str) -> tuple[str, int]:
        """A tensor's type and bytes in its file. Some GGUF types are floats once they are read."""
        kind = self.entries[name].kind
        if isinstance(kind, Quantized):
            return kind.format, kind.nbytes
        if self.gguf is not None and self.gguf.tensors[name].nbytes != kind.nbytes:
            return self.gguf.tensors[name].type_name, self.gguf.tensors[name].nbytes
        return kind.dtype, kind.nbytes

    @property
    def dtype(self) -> str:
        """That its weights had as floats, if its config says."""
        said = self.config.get("dtype") or self.config.get("torch_dtype")
        return str(said) if said in FLOATS else "float32"
