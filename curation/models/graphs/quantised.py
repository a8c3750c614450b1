"""Operators on quantised values, restated as what they stand for: dequantise, compute in floats, quantise."""

from typing import Any

from onnx import NodeProto, helper

# After its operands, each with a scale and a zero point, each of these takes the scale and zero point of its result.
_OPERANDS = {"Add": 2, "Conv": 2, "MatMul": 2, "Mul": 2, "GlobalAveragePool": 1, "LeakyRelu": 1, "Sigmoid": 1}


def expand(node: NodeProto) -> list[NodeProto] | None:
    """The nodes that do what `node` does; None if it is not such an operator."""
    name, inputs = node.op_type.removeprefix("QLinear"), list(node.input)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "QGemm":
        name, bias, result = "Gemm", inputs[6:7], inputs[7:]
    elif name != node.op_type and name in _OPERANDS and not attributes.pop("channels_last", 0):
        result, bias = inputs[3 * _OPERANDS[name] :][:2], inputs[8:]
    else:
        return None
    nodes: list[NodeProto] = []

    def add(kind: str, arguments: list[str], **options: Any) -> str:
        nodes.append(helper.make_node(kind, arguments, [f"{node.output[0]}:{len(nodes)}"], **options))
        return nodes[-1].output[0]

    axis = 0 if name == "Conv" or attributes.get("transB") else -1  # along which weights may each have their own scale
    operands = [add("DequantizeLinear", inputs[3 * n : 3 * n + 3], axis=axis) for n in range(_OPERANDS.get(name, 2))]
    if any(bias):
        operands.append(add("DequantizeLinear", [*bias, add("Mul", [inputs[1], inputs[4]])], axis=-1))
        attributes |= {"beta": attributes.get("alpha", 1.0)} if name == "Gemm" else {}
    value = add(name, operands, **attributes)
    if any(result):
        add("QuantizeLinear", [value, *result])
    nodes[-1].output[0] = node.output[0]
    return nodes
