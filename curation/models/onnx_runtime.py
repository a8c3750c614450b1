"""onnxruntime, with its telemetry off: for graphs that have an operator that `onnx_graph` does not translate."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn


def session(model: str | Path | bytes) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU, with as many threads as PyTorch has."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library starts; its official builds report by default
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors arrive as exceptions
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
