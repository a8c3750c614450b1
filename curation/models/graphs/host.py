"""onnxruntime, for the odd node that has no counterpart in PyTorch."""

from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper

from curation.data import onnx_session


def session(model: str | Path | bytes) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU, with as many threads as PyTorch has."""
    return onnx_session.start(model, torch.get_num_threads())


class HostNode:
    """One node as a function of tensors. It runs on the CPU in float32, and its results return to their device."""

    def __init__(self, node: onnx.NodeProto, inputs: dict[str, torch.Tensor], model: onnx.ModelProto) -> None:
        kinds = {name: helper.np_dtype_to_tensor_dtype(value.numpy().dtype) for name, value in inputs.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        alone = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        self.name, self.inputs, self.session = node.op_type, list(inputs), session(alone.SerializeToString())

    def __call__(self, *values: torch.Tensor) -> list[torch.Tensor]:
        arrays = ((value.float() if value.is_floating_point() else value).numpy(force=True) for value in values)
        results = self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))
        tensors = (torch.as_tensor(result, device=values[0].device if values else None) for result in results)
        return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]
