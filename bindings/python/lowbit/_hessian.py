"""Second moments of a layer's inputs, prepared for error feedback."""

from __future__ import annotations

import numpy as np

from lowbit import _abi, _arrays, _context
from lowbit._abi import Error
from lowbit._devices import CPU


class FactoredHessian:
    """A Hessian, [K, K], in the form that `quantize(w, format, hessian=...)` needs.

    Factoring is much of that call's time, so make one for all the matrices that share an input.
    """

    def __init__(self, hessian: object) -> None:
        array = statistics_input("hessian", hessian)
        if array.ndim != 2 or array.shape[0] != array.shape[1]:
            raise Error(f"hessian has shape {array.shape}, but must be square")
        matrix = _arrays.as_rows(array)
        args = _abi.FactorHessianArgs(hessian=_arrays.dense(matrix))
        self.cols: int = array.shape[0]
        self._bytes = np.empty(_context.query(CPU, args).output_bytes, np.uint8)
        args.factor, args.factor_bytes = self._bytes.ctypes.data, self._bytes.nbytes
        _context.run(CPU, args)


def statistics_input(name: str, values: object) -> _arrays.Array:
    array = _arrays.float_input(name, values)
    if not isinstance(array, np.ndarray):
        raise Error(f"{name} applies only on a CPU", "LOWBIT_UNSUPPORTED")
    return array
