"""Which device to compute on, and in which precision."""

import os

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


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("SSE", "AVX2"))
    return (
        device.type == "cpu"
        and not capped
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
    )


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
