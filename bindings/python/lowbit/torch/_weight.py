"""A quantized matrix as a module, so that tied layers can share it and a state_dict can hold it."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

import lowbit
from lowbit import _context, _tensor
from lowbit._devices import CPU
from lowbit._matmul import Activations, usual_activations
from lowbit.torch import _lookups, _memory, _ops, _prepack, _products
from lowbit.torch._like_tensor import LikeTensor

PLANES = ("data", "scales", "zeros", "tensor_scale")

# For each weight, the prefix that it was last saved under, and the label that was put there.
_last_saved: weakref.WeakKeyDictionary[QuantizedWeight, tuple[str, weakref.ref[torch.Tensor]]] = (
    weakref.WeakKeyDictionary()
)


# Looked up once, since a token makes hundreds of calls.
_is_compiling, _is_jit_tracing = torch.compiler.is_compiling, torch._C._is_tracing
_dispatch_modes = torch._C._len_torch_dispatch_stack


def is_watched(x: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Whether autograd or a tracer must see the call. If not, the dispatcher only costs time."""
    return (
        _is_compiling()
        or type(x) is not torch.Tensor
        or (
            (x.requires_grad or (bias is not None and bias.requires_grad))
            and torch.is_grad_enabled()
        )
        or _dispatch_modes() > 0
        or _is_jit_tracing()
    )


class QuantizedWeight(LikeTensor, torch.nn.Module):
    """With `prepack` it keeps only the prepacked bytes, and makes the planes again to save them, or
    to move them to another device.

    A model may read it as the tensor that it replaced. See LikeTensor.
    """

    data: torch.Tensor
    scales: torch.Tensor | None
    zeros: torch.Tensor | None
    tensor_scale: torch.Tensor | None

    # These are the class's, since an older pickle lacks them.
    activations: Activations | None = None  # where no lowbit.torch.Linear names them
    is_transposed = False  # `shape` has its inputs before its outputs
    is_transposed_in_files = False  # as a Conv1D's is, though it is now a Linear's
    column_order: torch.Tensor | None = None  # for each column of q, which input that is

    def __init__(self, q: lowbit.Tensor, prepack: bool = False) -> None:
        super().__init__()
        _tensor.handle_of("q", q)
        self.format = q.format
        self.shape: tuple[int, ...] = torch.Size(q.shape)
        self.prepacked = prepack or q.prepacked
        if prepack and not q.prepacked and q._device == CPU:
            q = lowbit.prepack(q)  # as it is, since PyTorch would copy a mapped file's planes
        if q.prepacked:
            self._keep(q, {"data": _memory.planes_of(q)["prepacked"]})
        else:
            self._take(_memory.planes_of(q))
        # Empty, and there to follow .to() and .half(): the device, and the dtype that lookups give.
        self.register_buffer("like", torch.empty(0, device=self.device), persistent=False)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """That of `q`, which has a row for each output, and its experts one after another."""
        inputs = len(self.shape) - (2 if self.is_transposed else 1)
        return math.prod(self.shape[:inputs] + self.shape[inputs + 1 :]), self.shape[inputs]

    def _activations(self) -> Activations:
        return self.activations or usual_activations(self.format, self.device.type)

    def linear(
        self, x: torch.Tensor, bias: torch.Tensor | None, activations: Activations | None = None
    ) -> torch.Tensor:
        """x @ q.T + bias"""
        activations = activations or self._activations()
        if self.column_order is not None:
            x = self._in_column_order(x, self.column_order)
        if not is_watched(x, bias):
            return _products.linear(x, bias, activations, self.q)
        y: torch.Tensor = torch.ops.lowbit.linear(x, bias, activations, *self.arguments())
        return y

    def grouped_linear(
        self, x: torch.Tensor, ids: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """For a stack of experts, as `lowbit.grouped_matmul`."""
        if self.column_order is not None:
            x = self._in_column_order(x, self.column_order)
        given = (x, ids, bias, self._activations(), self.shape[0])
        if not is_watched(x, bias):
            return _products.grouped_linear(*given, self.q)
        y: torch.Tensor = torch.ops.lowbit.grouped_linear(*given, *self.arguments())
        return y

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        """Rows of the matrix, in `dtype`."""
        if is_watched(indices):
            rows: torch.Tensor = torch.ops.lowbit.embedding(indices, self.dtype, *self.arguments())
        else:
            rows = _lookups.embedding(indices, self.dtype, self.q)
        return rows if self.column_order is None else rows[..., self.column_order.argsort()]

    @staticmethod
    def _in_column_order(x: torch.Tensor, order: torch.Tensor) -> torch.Tensor:
        if x.shape[-1:] != order.shape:
            raise lowbit.Error(f"x has shape {tuple(x.shape)}, but must be (..., {len(order)})")
        return x.index_select(-1, order)

    def to(self, *args: Any, **kwargs: Any) -> Any:
        """A move is made in place, as a module's is. A model that casts its weight for one use must
        not change it for the others, so a cast alone gives another view of the same bytes."""
        like = self.get_buffer("like").to(*args, **kwargs)
        if like.device != self.device:
            return torch.nn.Module.to(self, like.device, like.dtype)
        if like.dtype == self.dtype:
            return self
        view = object.__new__(type(self))
        view.__dict__.update(self.__dict__, _buffers=copy.copy(self._buffers))
        view._buffers["like"] = like
        return view

    def _take(self, planes: Mapping[str, torch.Tensor]) -> None:
        """Takes the format's own planes, and stays on their device. A refusal changes nothing."""
        q = _memory.wrap(self.format, self.matrix_shape, planes)
        device = planes["data"].device
        if device.type != "cpu":
            _context.current(_memory.device_of(device))  # now, since no capture allows making one
        if self.prepacked and (
            device.type == "cpu"
            or _prepack.can_be_undone_on_a_gpu(self.format, self.matrix_shape[1])
        ):
            q, buffer = _prepack.prepack(q, device)
            planes = {"data": buffer}
        self._keep(q, planes)

    def _keep(self, q: lowbit.Tensor, planes: Mapping[str, torch.Tensor]) -> None:
        self.q = q
        if q.prepacked:
            _ops.prepacked[planes["data"].data_ptr()] = q
        # Not buffers: share_memory() would move their bytes from under the library's handle, and
        # .to() would copy a layout that is private to one device.
        for name in PLANES:
            setattr(self, name, planes.get(name))

    def _source_planes(self) -> dict[str, torch.Tensor]:
        if self.q.prepacked:
            return _prepack.source_planes(self.q, self.device)
        if self.device.type == "cpu":
            return _memory.planes_of(self.q)  # new tensors, which share_memory_() may move
        return {name: plane for name in PLANES if (plane := getattr(self, name)) is not None}

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """Where .to(), .cuda() and .cpu() arrive."""
        like = self.get_buffer("like")
        device = fn(like).device
        if device != self.device and device.type in _memory.DEVICE_TYPES:
            self._take({name: plane.to(device) for name, plane in self._source_planes().items()})
            if self.column_order is not None:
                self.column_order = self.column_order.to(device)
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    @property
    def dtype(self) -> torch.dtype:
        return self._buffers["like"].dtype  # type: ignore[union-attr]

    @property
    def device(self) -> torch.device:
        return self.data.device

    def arguments(self) -> tuple[Any, ...]:
        """The last seven of each operator in torch.ops.lowbit."""
        return (
            self.data,
            self.scales,
            self.zeros,
            self.tensor_scale,
            self.format,
            *self.matrix_shape,
        )

    def unpacked(self) -> lowbit.Tensor:
        if not self.q.prepacked:
            return self.q
        return _memory.wrap(self.format, self.matrix_shape, self._source_planes())

    def extra_repr(self) -> str:
        return f"{self.format}, shape={tuple(self.shape)}, prepacked={self.prepacked}"

    def _label(self) -> torch.Tensor:
        """Bytes mean nothing without this, so a state_dict has it too."""
        label = (
            f"{self.format} {'x'.join(map(str, self.shape))}" + " transposed" * self.is_transposed
        )
        return torch.tensor(list(label.encode()), dtype=torch.uint8, device="cpu")

    def _state_names(self) -> list[str]:
        planes = _tensor.plane_specs(self.format, (0, 0), _tensor.has_tensor_scale(self.q))
        return ["format", *planes, *(["column_order"] if self.column_order is not None else [])]

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """A tied weight has the same tensors under each name, so that a file can store it once."""
        earlier, label = _last_saved.get(self, ("", lambda: None))
        if destination.get(earlier + "format", self) is label():
            state = {name: destination[earlier + name] for name in self._state_names()}
        else:
            state = {"format": self._label(), **self._source_planes()}
            if self.column_order is not None:
                state["column_order"] = self.column_order
            _last_saved[self] = (prefix, weakref.ref(state["format"]))
        destination.update({prefix + name: tensor for name, tensor in state.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        label = given.pop("format", None)
        order = given.pop("column_order", None)
        unexpected_keys.extend(prefix + name for name in given if name not in PLANES)
        if label is None:
            missing_keys.extend(prefix + name for name in self._state_names() if name not in given)
        elif not torch.equal(label.cpu(), self._label()):
            theirs, ours = (
                bytes(t.tolist()).decode(errors="replace") for t in (label, self._label())
            )
            error_msgs.append(
                f"{prefix}format is {theirs} in the checkpoint, but {ours} in the model"
            )
        else:
            planes = {
                name: given[name].to(self.device, copy=True) for name in PLANES if name in given
            }
            try:
                _memory.wrap(self.format, self.matrix_shape, planes)  # which checks their sizes
                self._take(_memory.as_rows_of_bytes(self.format, self.matrix_shape, planes))
                self.column_order = None if order is None else order.to(self.device, copy=True)
            except lowbit.Error as refusal:
                error_msgs.append(f"{prefix.rstrip('.')}: {refusal}")

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name not in PLANES}
        return {**state, "q": self._source_planes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._take(state["q"])
