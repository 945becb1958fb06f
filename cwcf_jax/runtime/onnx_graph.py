"""Writing an ONNX graph as arithmetic."""

import dataclasses
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
IR_VERSION = 8  # the one that came with that opset, so that older runtimes load the file
FLOAT, DOUBLE, BOOL, INT64 = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL, TensorProto.INT64


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, kind: int, *shape: int) -> "Tensor":
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["cases", *shape]))
        return Tensor(self, name)

    def output(self, name: str, tensor: "Tensor", kind: int, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["cases", *shape]))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        """An operand is a tensor, an array, a Python float for a float32, or a list for int64."""
        names, result = [self._name(operand) for operand in operands], f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return Tensor(self, result)

    def serialised(self, metadata: dict[str, str]) -> bytes:
        graph = helper.make_graph(self._nodes, "step", self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cwcf-jax")
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model, full_check=True)
        return bytes(model.SerializeToString())

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Tensor):
            return operand.name
        kind = {float: np.float32, list: np.int64}.get(type(operand))
        self._constants.append(numpy_helper.from_array(np.asarray(operand, kind), f"constant{len(self._constants)}"))
        return str(self._constants[-1].name)


@dataclasses.dataclass(frozen=True)
class Tensor:
    graph: Graph
    name: str

    def __add__(self, other: Any) -> "Tensor":
        return self.graph("Add", self, other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.graph("Sub", self, other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.graph("Mul", self, other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.graph("Div", self, other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.graph("MatMul", self, other)

    def __and__(self, other: Any) -> "Tensor":
        return self.graph("And", self, other)

    def __invert__(self) -> "Tensor":
        return self.graph("Not", self)

    def cast(self, kind: int) -> "Tensor":
        return self.graph("Cast", self, to=kind)

    def sum(self, axis: int) -> "Tensor":
        """The axis is kept."""
        return self.graph("ReduceSum", self, [axis])

    def columns(self, start: int, end: int) -> "Tensor":
        return self.graph("Slice", self, [start], [end], [1])
