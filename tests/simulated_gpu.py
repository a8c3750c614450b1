"""A CUDA device for machines that have none, to test where tensors are and when they move.

    with simulated_gpu() as gpu:
        features = Embedder(model, settings, "cuda")(crops)
    assert gpu.operations["convolution"] and len(gpu.waits) == 1

Its tensors hold real values and say that they are on `cuda:0`. Like CUDA's, they refuse to be mixed with the host's or
given to NumPy, and their memory runs out. Autocast does nothing to them. Threads started in the block may use them.
"""

import threading
import traceback
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import Mock, patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
STAND_IN = torch.device("meta")  # what PyTorch's C++ is told, since it may be built without CUDA
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


@dataclass
class Gpu:
    """What has been done on the device."""

    capacity_bytes: int
    used_bytes: int = 0
    peak_bytes: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    waits: list[str] = field(default_factory=list)  # the place of each call that makes the host wait for the device
    operations: Counter = field(default_factory=Counter)  # on the device, by name
    host_values: Counter = field(default_factory=Counter)  # read by PyTorch's operations on the host, by name
    _held: weakref.WeakSet = field(default_factory=weakref.WeakSet)
    _pinned: weakref.WeakSet = field(default_factory=weakref.WeakSet)

    def wait(self, why):
        for frame, line in traceback.walk_stack(None):
            if (module := frame.f_globals["__name__"]) != __name__ and not module.startswith("torch"):
                return self.waits.append(f"{why} at {module}:{line}")

    def hold(self, values):
        if (memory := values.untyped_storage()) not in self._held:
            if self.used_bytes + memory.nbytes() > self.capacity_bytes:
                raise torch.OutOfMemoryError(f"{memory.nbytes():,} bytes do not fit beside {self.used_bytes:,}")
            self._held.add(memory)
            self._count(memory.nbytes())
            weakref.finalize(memory, self._count, -memory.nbytes())

    def _count(self, size):
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)

    def pin(self, tensor):
        self._pinned.add(tensor.untyped_storage())
        return tensor

    def is_pinned(self, tensor):
        return tensor.untyped_storage() in self._pinned

    def upload(self, tensor, non_blocking=False):
        self.uploaded_bytes += tensor.nbytes
        if not (non_blocking and self.is_pinned(tensor)):
            self.wait("upload")

    def download(self, tensor):
        self.downloaded_bytes += tensor.nbytes
        self.wait("download")


class GpuTensor(torch.Tensor):
    device, is_cuda, is_meta = CUDA, True, False
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=STAND_IN, **layout)
        tensor.held = values
        return tensor

    def __repr__(self):
        return f"GpuTensor({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    def record_stream(self, stream):
        pass

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise RuntimeError(f"{function} got a tensor of the simulated GPU outside its block")


def _on_gpu(value):
    return isinstance(value, GpuTensor)


def _names_cuda(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


class _Calls(TorchFunctionMode):
    """Python's side: renames the device, and pins memory."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        if function is torch.Tensor.is_pinned:
            return self.gpu.is_pinned(args[0])
        if function is torch.Tensor.pin_memory:
            return args[0] if self.gpu.is_pinned(args[0]) else self.gpu.pin(args[0].clone())
        if kwargs.pop("pin_memory", False):
            return self.gpu.pin(function(*args, **kwargs))
        if function is torch.Tensor.cuda:
            return args[0].to(STAND_IN, **kwargs)
        if function in (torch.tensor, torch.as_tensor) and _names_cuda(kwargs.get("device")):
            return function(*args, **kwargs | {"device": None}).to(STAND_IN)
        if function is torch.Tensor.to:
            args = [STAND_IN if _names_cuda(value) else value for value in args]
        if _names_cuda(kwargs.get("device")):
            kwargs["device"] = STAND_IN
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and _on_gpu(args[0]):
            args = [args[0], self._index(args[1]), *args[2:]]
            if len(args) == 3 and not isinstance(args[2], torch.Tensor):
                args[2] = torch.full((), args[2], dtype=args[0].dtype, device=STAND_IN)
        return function(*args, **kwargs)

    def _index(self, index):
        """PyTorch would make lists and arrays into tensors of the stand-in device, which have no values."""
        if isinstance(index, tuple):
            return tuple(map(self._index, index))
        return torch.as_tensor(index) if isinstance(index, list) or getattr(index, "ndim", 0) else index


class _Operations(TorchDispatchMode):
    """The kernels' side: checks and counts each operation, and runs it on the values."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, function.overloadpacket.__name__
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
        if not (any(map(_on_gpu, tensors)) or kwargs.get("device") == STAND_IN):
            if not function.is_view:
                gpu.host_values[name] += sum(tensor.numel() for tensor in tensors)
            return function(*args, **kwargs)
        if torch.is_inference_mode_enabled():  # which leaves operations such as `to` and `conv2d` whole
            with self:
                if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        gpu.operations[name] += 1
        self._check(function, args, kwargs, tensors)
        given = {id(tensor.held if _on_gpu(tensor) else tensor): tensor for tensor in tensors}
        stays = kwargs.get("device") != CPU
        args, kwargs = tree_map(lambda value: value.held if _on_gpu(value) else value, (args, kwargs))
        result = function(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))

        def wrap(value):
            if not isinstance(value, torch.Tensor) or not stays:
                return value
            if id(value) in given and function._schema.is_mutable:
                return self._reshaped(given[id(value)], value)
            gpu.hold(value)
            return GpuTensor(value)

        return tree_map(wrap, result)

    @staticmethod
    def _reshaped(tensor, values):
        """After an operation in place, which may have changed the shape."""
        if _on_gpu(tensor) and (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
            with torch._C._DisableTorchDispatch():
                tensor.data = GpuTensor(values)
        return tensor

    def _check(self, function, args, kwargs, tensors):
        gpu, packet = self.gpu, function.overloadpacket
        if packet in (aten._to_copy, aten.copy_):
            if packet is aten.copy_:
                source, to_gpu, non_blocking = args[1], _on_gpu(args[0]), args[2:] == (True,)
            else:
                source, to_gpu, non_blocking = args[0], kwargs.get("device") != CPU, kwargs.get("non_blocking")
            if to_gpu and not _on_gpu(source):
                gpu.upload(source, non_blocking)
            elif not to_gpu:
                gpu.download(source)
            return
        if packet in INDEXING and _on_gpu(args[0]):
            for index in (index for index in args[1] if index is not None):
                if not _on_gpu(index):
                    gpu.upload(index)
                elif index.dtype == torch.bool:
                    gpu.wait("mask")
            tensors = args[2:3]
        elif {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(function.tags):
            gpu.wait(packet.__name__)
        if kwargs.get("device") is None and any(tensor.ndim and not _on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {function} found cuda:0 and cpu")


@contextmanager
def simulated_gpu(capacity_bytes=1 << 34):
    """Within the block, PyTorch has one CUDA device. Gives its `Gpu`."""
    gpu = Gpu(capacity_bytes)
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_capability": lambda device=None: (9, 0),
        "get_arch_list": lambda: ["sm_75", "sm_90"],
        "is_bf16_supported": lambda including_emulation=True: True,
        "mem_get_info": lambda device=None: (gpu.capacity_bytes - gpu.used_bytes, gpu.capacity_bytes),
        "memory_reserved": lambda device=None: gpu.used_bytes,
        "memory_allocated": lambda device=None: gpu.used_bytes,
        "empty_cache": lambda: gpu.operations.update(["empty_cache"]),
        "synchronize": lambda device=None: gpu.wait("synchronize"),
        "Stream": lambda device=None: Mock(["wait_stream"]),
        "current_stream": lambda device=None: Mock(["wait_stream"]),
        "stream": nullcontext,
        "get_rng_state": lambda device: None,
        "set_rng_state": lambda state, device: None,
        "manual_seed_all": lambda seed: None,
    }
    run_backward, run_thread = torch.autograd._engine_run_backward, threading.Thread.run

    def backward(*args, **kwargs):
        with _Calls(gpu):  # a mode is off inside the calls that it handles, and `backward` is one
            return run_backward(*args, **kwargs)

    def run(thread):
        with _Calls(gpu), _Operations(gpu):
            run_thread(thread)

    with ExitStack() as stack:
        stack.enter_context(patch.object(threading.Thread, "run", run))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(_Calls(gpu))
        stack.enter_context(_Operations(gpu))
        yield gpu
