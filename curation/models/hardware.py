"""Which device to compute on, and in which precision."""

import torch

from curation.errors import CurationError

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is the current CUDA device if there is one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise CurationError(f"Unknown device {name!r}: choose auto, cpu, cuda or cuda:N.") from error
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise CurationError(f"There is no device {name}: PyTorch sees {torch.cuda.device_count()} CUDA devices.")
    return device


def has_onednn() -> bool:
    """Whether PyTorch has oneDNN's x86 kernels here."""
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not has_onednn():
        return False
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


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


def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's feature maps back to the kernel, only to fault them in again.

    It keeps blocks up to the size of the largest that it has seen freed, to a limit of 32 MiB.
    """
    torch.empty(31 << 20, dtype=torch.uint8)
