"""Quantize, dequantize, look up and multiply low-bit tensors."""

from lowbit import _abi
from lowbit._abi import Error
from lowbit._checkpoint import load, save
from lowbit._context import (
    device_name,
    get_num_threads,
    kernels,
    load_tuning,
    set_num_threads,
    synchronize,
    trace,
)
from lowbit._device_array import DeviceArray
from lowbit._devices import device_count
from lowbit._embedding import embedding, embedding_bag
from lowbit._grouped import grouped_matmul
from lowbit._hessian import FactoredHessian
from lowbit._matmul import matmul, prepack
from lowbit._paths import get_include, get_library
from lowbit._quantize import convert, dequantize, quantize
from lowbit._streams import stream
from lowbit._table_set import TableSet
from lowbit._tensor import Tensor, formats, to_device, wrap

__version__: str = _abi.library.lowbit_version().decode()

__all__ = [
    "DeviceArray",
    "Error",
    "FactoredHessian",
    "TableSet",
    "Tensor",
    "convert",
    "dequantize",
    "device_count",
    "device_name",
    "embedding",
    "embedding_bag",
    "formats",
    "get_include",
    "get_library",
    "get_num_threads",
    "grouped_matmul",
    "kernels",
    "load",
    "load_tuning",
    "matmul",
    "prepack",
    "quantize",
    "save",
    "set_num_threads",
    "stream",
    "synchronize",
    "to_device",
    "trace",
    "wrap",
]

# Pickles and tracebacks then name what is public, and not where it is defined today.
for _name in __all__:
    globals()[_name].__module__ = __name__
