"""Which device to compute on, and in which precision."""

import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curation.errors import CurationError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def usable_gpus() -> int:
    """The CUDA devices that PyTorch can compute on. It also counts those whose driver or chip is too old for it."""
    if not torch.cuda.is_available():
        return 0
    built_for = [re.fullmatch(r"sm_(\d+)(\d)[a-z]?", name) for name in torch.cuda.get_arch_list()]
    oldest = min(((int(match[1]), int(match[2])) for match in built_for if match), default=(0, 0))
    return torch.cuda.device_count() if torch.cuda.get_device_capability() >= oldest else 0


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current CUDA device if there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if usable_gpus() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CurationError(f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= usable_gpus():
        raise CurationError(f"There is no device {name}: PyTorch can use {usable_gpus()} CUDA devices.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def choose_precision(device: torch.device, name: str = "auto") -> torch.dtype:
    """`auto` is bfloat16 where it is native, float16 on older GPUs, and float32 elsewhere."""
    if name == "auto":
        if has_bfloat16(device):
            return torch.bfloat16
        return torch.float16 if device.type == "cuda" else torch.float32
    if name not in PRECISIONS:
        raise CurationError(f"Unknown precision {name!r}: choose from auto, {', '.join(PRECISIONS)}.")
    return PRECISIONS[name]


def precision_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Mixed precision in `dtype`; nothing for float32."""
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A tensor of the host's on `device`, without waiting for the work that is queued there."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """cuDNN times its algorithms on each new shape, and keeps the fastest."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def release_memory(device: torch.device) -> None:
    """Hand back the GPU memory that PyTorch keeps for reuse, so that faiss or another process can have it."""
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()


def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's feature maps back to the kernel, only to fault them in again.

    It keeps blocks up to the size of the largest that it has seen freed, to a limit of 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)
