"""A GPU for PyTorch, where there is none: CPU tensors that say they are on "cuda:0".

The shim's memory is the host's, so lowbit's GPU kernels can use them as they are. PyTorch's own
operators run at once on the CPU, after the shim has run what waits in the current stream.
"""

import ctypes
import types

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree, dlpack

import simt

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
READ_NO_VALUES = (
    "empty",
    "new_empty",
    "data_ptr",
    "contiguous",
    "numel",
    "is_neg",
    "is_contiguous",
)


class StandInGpu(TorchFunctionMode):
    def __init__(self, monkeypatch):
        super().__init__()
        self.stream = 0  # PyTorch's current one
        self.sizes = []  # of each tensor that was made on the GPU, in bytes
        # Kept for good, since PyTorch would free them in the order of the stream.
        self._storages = {}
        monkeypatch.setattr(torch.cuda, "current_stream", self._current_stream)
        monkeypatch.setattr(dlpack, "from_dlpack", self._from_dlpack)

    def _current_stream(self, device):
        assert device == GPU
        stream = self.stream
        return types.SimpleNamespace(cuda_stream=stream, synchronize=lambda: simt.finish(stream))

    def _from_dlpack(self, array):
        capsule = array.__dlpack__(stream=self.stream or 1)
        span = (ctypes.c_uint8 * array.nbytes).from_address(array.address)
        span.capsule = capsule
        tensor = torch.frombuffer(span, dtype=torch.uint8).view(array.shape)
        self._put_on_gpu(tensor)
        return tensor

    def _is_on_gpu(self, value):
        return isinstance(value, torch.Tensor) and value.untyped_storage()._cdata in self._storages

    def _put_on_gpu(self, value):
        if isinstance(value, torch.Tensor) and not self._is_on_gpu(value):
            self._storages[value.untyped_storage()._cdata] = value.untyped_storage()
            self.sizes.append(value.untyped_storage().nbytes())

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        on_gpu = any(map(self._is_on_gpu, _pytree.tree_leaves((args, kwargs))))
        if name == "__get__":
            places = {"device": GPU, "is_cpu": False, "is_cuda": True}
            attribute = function.__self__.__name__
            return places[attribute] if on_gpu and attribute in places else function(*args)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, on_gpu, *args, **kwargs)
        if name == "_parse_to":
            return function(*args, **kwargs)
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        if on_gpu and name not in READ_NO_VALUES:
            simt.finish(self.stream)
        result = function(*args, **kwargs)
        if on_gpu:
            _pytree.tree_map(self._put_on_gpu, result)
        return result

    def _move(self, name, is_on_gpu, tensor, *args, copy=False, **kwargs):
        if name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        else:
            device, dtype = torch.device(name), None
        to_gpu = is_on_gpu if device is None else device.type == "cuda"
        if is_on_gpu:
            simt.finish(self.stream)
        result = tensor.to(CPU, dtype, copy=copy or to_gpu != is_on_gpu)
        if to_gpu:
            self._put_on_gpu(result)
        return result
