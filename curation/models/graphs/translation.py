"""Turn an ONNX face graph into a PyTorch module, which gives it CUDA and gradients.

The graph is walked once with a sample batch. Whatever does not depend on the pixels (weights, shapes, the choice of a
branch) is computed then, and every other node becomes one layer: PyTorch's own, a function, or else onnxruntime's.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from curation.models.graphs import quantised
from curation.models.graphs.host import HostNode
from curation.models.graphs.layers import LAYERS
from curation.models.graphs.operators import FLOAT_TYPES, OPERATORS, PLAIN, call, require

VARIABLE = ...  # among an operator's arguments, one that is computed from the pixels


class GraphNetwork(nn.Module):
    """Layers in the graph's order, each with the names of the values that it reads and writes."""

    def __init__(self, entry: str, output: str) -> None:
        super().__init__()
        self.entry = entry
        self.output = output
        self.layers = nn.ModuleList()
        self.wiring: list[tuple[list[str], list[str]]] = []

    def forward(self, images: Tensor) -> Tensor:
        values = {self.entry: images}
        last_read = {name: step for step, (inputs, _) in enumerate(self.wiring) for name in inputs}
        for step, (layer, (inputs, outputs)) in enumerate(zip(self.layers, self.wiring, strict=True)):
            result = layer(*(values[name] for name in inputs))
            values |= {name: result[place] if len(outputs) > 1 else result for place, name in enumerate(outputs)}
            for name in {name for name in inputs if last_read[name] == step} - {self.output}:
                del values[name]
        return values[self.output]


class Operator(nn.Module):
    """A function with its constant arguments, which move between devices with the module."""

    opaque = True  # to `torch.fx`

    def __init__(self, name: str, function: Callable[..., Any], arguments: Sequence[Any], outputs: int) -> None:
        super().__init__()
        self.name, self.function, self.outputs = name, function, outputs
        self.on_host = isinstance(function, HostNode)
        self.arguments = [None if isinstance(value, Tensor) else value for value in arguments]
        for place, value in enumerate(arguments):
            if isinstance(value, Tensor):
                self.register_buffer(f"constant{place}", value, persistent=False)

    def forward(self, *values: Tensor) -> Any:
        variables = iter(values)
        result = self.function(
            *(
                next(variables) if value is VARIABLE else getattr(self, f"constant{place}", value)
                for place, value in enumerate(self.arguments)
            )
        )
        return result[0] if self.outputs == 1 and not isinstance(result, Tensor) else result


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _tensor(stored: onnx.TensorProto) -> Tensor:
    array = numpy_helper.to_array(stored)
    return torch.from_numpy(array.astype("float32") if stored.data_type in FLOAT_TYPES else array.copy())


def reads(node: onnx.NodeProto) -> list[str]:
    """The names of a node's inputs, then of the values that its branches or body take from around it."""
    names = list(filter(None, node.input))
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {value.name for value in (*body.input, *body.initializer)}.union(*(inner.output for inner in body.node))
        names += [name for inner in body.node for name in reads(inner) if name not in own]
    return list(dict.fromkeys(names))


class Walk:
    """One pass over a graph, which builds `network`. `constants` then holds all that does not depend on the pixels."""

    def __init__(self, model: onnx.ModelProto, entry: str, sample: Tensor) -> None:
        self.model = model
        self.opset = max(opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx"))
        self.network = GraphNetwork(entry, model.graph.output[0].name)
        self.constants: dict[str, Tensor] = {}
        self.samples = {entry: sample}
        self.nodes: list[onnx.NodeProto] = []  # that of each layer
        with torch.no_grad():
            self._walk(model.graph, {self.network.output})

    def _walk(self, graph: onnx.GraphProto, needed: set[str]) -> None:
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(reads(node))
        self.constants |= {stored.name: _tensor(stored) for stored in graph.initializer if stored.name in needed}
        for node in graph.node:
            if needed.intersection(node.output):
                for part in quantised.expand(node) or [node]:
                    self._add(part, needed)

    def _add(self, node: onnx.NodeProto, needed: set[str]) -> None:
        attributes, outputs = _attributes(node), list(filter(None, node.output))
        if node.op_type == "Constant" and "value" in attributes:
            self.constants[outputs[0]] = _tensor(attributes["value"])
        elif node.op_type == "Shape":
            shape = self._value(node.input[0]).shape[attributes.get("start") : attributes.get("end")]
            self.constants[outputs[0]] = torch.tensor(shape, dtype=torch.int64)
        elif node.op_type == "If" and node.input[0] in self.constants:
            branch = attributes["then_branch" if self.constants[node.input[0]] else "else_branch"]
            self._walk(branch, {value.name for value in branch.output})
            for value, name in zip(branch.output, outputs, strict=True):
                self._add(helper.make_node("Identity", [value.name], [name]), needed)
        else:
            while len(outputs) > 1 and outputs[-1] not in needed and node.op_type in ("Dropout", *LAYERS):
                outputs.pop()  # a mask, or statistics
            self._compute(node, outputs)

    def _compute(self, node: onnx.NodeProto, outputs: list[str]) -> None:
        """With the first layer that works on the sample."""
        for attempt in (self._as_layer, self._as_function):
            with suppress(Exception):  # whatever is wrong, onnxruntime runs the node or says why it cannot
                return self._keep(node, outputs, *attempt(node, len(outputs)))
        self._keep(node, list(filter(None, node.output)), *self._on_host(node))

    def _keep(self, node: onnx.NodeProto, outputs: list[str], layer: nn.Module, inputs: list[str]) -> None:
        result = layer.eval()(*map(self._value, inputs))
        results = dict(zip(outputs, [result] if isinstance(result, Tensor) else result, strict=True))
        if self.samples.keys().isdisjoint(inputs):
            self.constants |= results
        else:
            self.samples |= results
            self.network.layers.append(layer)
            self.network.wiring.append((inputs, outputs))
            self.nodes.append(node)

    def _value(self, name: str) -> Tensor:
        return self.samples[name] if name in self.samples else self.constants[name]

    def _as_layer(self, node: onnx.NodeProto, outputs: int) -> tuple[nn.Module, list[str]]:
        first, *others = node.input
        require(node.domain in ("", "ai.onnx"))
        weights = (self.constants[name] if name else None for name in others)
        return LAYERS[node.op_type](_attributes(node), self._value(first), *weights), [first]

    def _as_function(self, node: onnx.NodeProto, outputs: int) -> tuple[nn.Module, list[str]]:
        require(node.domain in ("", "ai.onnx", "com.microsoft"))  # the last has its own Gelu and QuantizeLinear
        parameters = list(inspect.signature(OPERATORS[node.op_type]).parameters)
        facts = {name: value for name, value in (("opset", self.opset), ("outputs", outputs)) if name in parameters}
        arguments = list(self._arguments(node.input, parameters))
        layer = Operator(node.op_type, partial(call, node.op_type, **_attributes(node), **facts), arguments, outputs)
        return layer, [name for name in node.input if name in self.samples]

    def _arguments(self, names: Sequence[str], parameters: Sequence[str] = ()) -> Iterator[Any]:
        for place, name in enumerate(names):
            if name and PLAIN.intersection(parameters[place : place + 1]):
                yield self.constants[name].tolist()
            else:
                yield VARIABLE if name in self.samples else self.constants[name] if name else None

    def _on_host(self, node: onnx.NodeProto) -> tuple[nn.Module, list[str]]:
        names = reads(node)
        function = HostNode(node, {name: self._value(name).detach() for name in names}, self.model)
        layer = Operator(node.op_type, function, list(self._arguments(names)), len(list(filter(None, node.output))))
        return layer, [name for name in names if name in self.samples]
