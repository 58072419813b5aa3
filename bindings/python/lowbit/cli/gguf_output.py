"""Writing a model as a GGUF file, through the gguf package."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import gguf
import numpy as np

import lowbit
from lowbit._arrays import Array
from lowbit._entries import Entry, Quantized
from lowbit._files import replacing
from lowbit._models.gguf_files import GGUF_FORMATS, GgufContents, Type
from lowbit._models.model import Model
from lowbit._safetensors import CODES

TYPE_OF_FORMAT = {format: Type.__members__[name] for name, format in GGUF_FORMATS.items()}


def _type_of(name: str, entry: Entry) -> Type:
    kind = entry.kind
    if isinstance(kind, Quantized):
        is_plain = not kind.is_transposed and entry.column_order is None
        found = TYPE_OF_FORMAT.get(kind.format) if is_plain else None
    else:
        found = Type.__members__.get(CODES[kind.dtype])
    if found is None:
        own = kind.format if isinstance(kind, Quantized) else kind.dtype
        raise lowbit.Error(f"{name} is {own}, which GGUF has no type for")
    return found


def _copy_metadata(source: GgufContents, writer: gguf.GGUFWriter) -> None:
    for key, field in source.fields.items():
        # The first describe the file's own header, and the parts are now one.
        if key.startswith(("GGUF.", "split.")) or key == gguf.Keys.General.ARCHITECTURE:
            continue
        kind, *inner = field.types
        if key == gguf.Keys.General.ALIGNMENT:
            writer.add_custom_alignment(field.contents())
        elif kind == gguf.GGUFValueType.ARRAY and len(inner) != 1:
            raise lowbit.Error(f"the gguf package cannot write {key}, an empty or nested array")
        elif gguf.GGUFValueType.STRING in field.types:  # as bytes, which need not be UTF-8
            texts = [field.parts[i].tobytes() for i in field.data]
            writer.add_key_value(key, texts if inner else texts[0], kind, *inner)
        else:
            writer.add_key_value(key, field.contents(), kind, *inner)


def _describe_types(writer: gguf.GGUFWriter, sizes: Counter[int]) -> None:
    """A file is named for the type that has most of its bytes."""
    ((main, _),) = sizes.most_common(1)
    own = Type(main).name if main in list(Type) else ""
    names = (f"ALL_{own}", f"MOSTLY_{own}", f"MOSTLY_{own}_S", f"MOSTLY_{own}_MOE")
    known = gguf.LlamaFileType.__members__
    for key in (gguf.Keys.General.FILE_TYPE, gguf.Keys.General.QUANTIZATION_VERSION):
        writer.kv_data[0].pop(key, None)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if name := next((name for name in names if name in known), None):
        writer.add_file_type(known[name])


def _bytes_of(entry: Entry) -> Array:
    stored = entry.read()
    return np.ascontiguousarray(stored.data if isinstance(stored, lowbit.Tensor) else stored)


def write(
    path: Path, model: Model, entries: Mapping[str, Entry], changed: Collection[str]
) -> list[Path]:
    source = model.gguf or GgufContents({})
    copied = {name: stored for name, stored in source.tensors.items() if name not in changed}
    writer = gguf.GGUFWriter(None, source.architecture)
    _copy_metadata(source, writer)

    names = list(source.tensors or entries)
    sizes: Counter[int] = Counter()
    for name in names:
        kind = copied[name] if name in copied else entries[name].kind
        number = copied[name].type if name in copied else _type_of(name, entries[name])
        # The dtype only tells the package that the shape counts values, and not bytes.
        writer.add_tensor_info(name, kind.shape, np.dtype(np.float32), kind.nbytes, number)  # type: ignore[arg-type]
        sizes[number] += kind.nbytes
    if changed:
        _describe_types(writer, sizes)

    with replacing(path) as draft:
        try:
            writer.write_header_to_file(draft)
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name in names:
                data = copied[name].bytes() if name in copied else _bytes_of(entries[name])
                writer.write_tensor_data(data.reshape(-1).view(np.uint8))
        finally:
            writer.close()
    return [path]
