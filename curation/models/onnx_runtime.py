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


class RuntimeNetwork(nn.Module):
    """A graph run as it is: float32, on the CPU, and without gradients."""

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self.graph = graph
        self._session = session(graph)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self.graph,)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        entry, output = self._session.get_inputs()[0], self._session.get_outputs()[0]
        batches = images.split(1) if entry.shape[0] == 1 else [images]
        dtype = torch.float16 if entry.type == "tensor(float16)" else torch.float32
        rows = [self._session.run([output.name], {entry.name: batch.to("cpu", dtype).numpy()})[0] for batch in batches]
        return torch.cat([torch.from_numpy(row) for row in rows]).to(images.device, torch.float32)
