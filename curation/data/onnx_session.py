"""The one place that starts onnxruntime, with its telemetry off."""

import os
from pathlib import Path
from typing import Any


def start(model: str | Path | bytes, threads: int) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the library starts; its official builds report by default
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors arrive as exceptions
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
