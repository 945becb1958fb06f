"""Turning traced NumPy code into an ONNX graph.

The code is traced on one case, and the graph serves any number. So a constant may have 1 for the axis of cases, and a
shape that is given to `reshape` has −1 there unless that axis is the first.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cwcf_jax.models.tracing import Traced, calls, getitem

OPSET = 17
IR_VERSION = 8  # the one that came with that opset, so that older runtimes load the file
_UFUNCS: dict[Any, str] = {
    **{np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.divide: "Div", np.matmul: "MatMul"},
    **{np.floor_divide: "Div"},  # of integers that are not negative
    **{np.negative: "Neg", np.absolute: "Abs", np.sign: "Sign", np.floor: "Floor", np.rint: "Round"},
    **{np.exp: "Exp", np.log: "Log", np.sin: "Sin", np.cos: "Cos", np.maximum: "Max", np.minimum: "Min"},
    **{np.less: "Less", np.less_equal: "LessOrEqual", np.greater: "Greater", np.greater_equal: "GreaterOrEqual"},
    **{np.equal: "Equal", np.isnan: "IsNaN", np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not"},
}
_REDUCTIONS: dict[Any, str] = {np.max: "ReduceMax", np.any: "ReduceMax", np.min: "ReduceMin", np.all: "ReduceMin"}


def serialised(inputs: dict[str, Traced], outputs: dict[str, Traced], metadata: dict[str, str]) -> bytes:
    """Returns an ONNX file. Each input and output has the cases along its first axis."""
    graph = _Graph({array.number: name for name, array in inputs.items()})
    for result in calls(outputs.values()):
        graph.names[result.number] = graph.translated(result)
    graph.nodes += [helper.make_node("Identity", [graph.name(array)], [name]) for name, array in outputs.items()]
    described = (
        [helper.make_tensor_value_info(name, _kind(one.dtype), ["cases", *one.shape[1:]]) for name, one in side.items()]
        for side in (inputs, outputs)
    )
    step = helper.make_graph(graph.nodes, "step", next(described), next(described), graph.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(step, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cwcf-jax")
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model, full_check=True)
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, names: dict[int, str]) -> None:
        self.names = names  # by `Traced.number`
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def name(self, operand: Any, dtype: Any = None) -> str:
        """Returns the name of a traced array or of a constant, as a `dtype` if one is given."""
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, Traced):
            self.constants.append(numpy_helper.from_array(np.asarray(operand, dtype), f"constant{len(self.constants)}"))
            return str(self.constants[-1].name)
        if operand.number not in self.names:
            self.names[operand.number] = self.name(operand.value)
        name = self.names[operand.number]
        return name if dtype is None or dtype == operand.dtype else self.node("Cast", name, to=_kind(dtype))

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [self.name(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, names, [f"{operator}{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def translated(self, result: Traced) -> str:
        """Adds the nodes for one call, and returns the name of its result."""
        node, dtype = self.node, result.dtype
        function, (first, *rest), kwargs = result.call
        axis, keepdims = kwargs.get("axis"), int(kwargs.get("keepdims", False))
        match function:
            case _ if function in _UFUNCS:
                return node(_UFUNCS[function], first, *rest)
            case _ if function in _REDUCTIONS:
                extreme = node(_REDUCTIONS[function], self.name(first, np.float32), axes=[axis], keepdims=keepdims)
                return node("Cast", extreme, to=_kind(dtype))
            case _ if function is getitem:
                return self._indexed(first, rest)
            case np.sum:
                return node("ReduceSum", self.name(first, dtype), [axis], keepdims=keepdims)
            case np.argmax | np.argmin:
                return node("ArgMax" if function is np.argmax else "ArgMin", first, axis=axis, keepdims=0)
            case np.fmax | np.fmin:
                return node("Where", node("Greater" if function is np.fmax else "Less", first, *rest), first, *rest)
            case np.where:
                return node("Where", first, *(self.name(branch, dtype) for branch in rest))
            case np.astype:
                return self.name(first, dtype)
            case np.reshape:
                return node("Reshape", first, rest[0] if -1 in rest[0] else (-1, *rest[0][1:]))
            case np.concatenate:
                return node("Concat", *self._for_each_case(first, [dtype] * len(first), axis), axis=axis)
            case np.take_along_axis:
                return node("GatherElements", *self._for_each_case([first, *rest], [dtype, np.int64], axis), axis=axis)
        raise NotImplementedError(f"{function.__name__} has no translation to ONNX")

    def _for_each_case(self, parts: Any, dtypes: list[Any], axis: int) -> list[str]:
        """Repeats the constants among the operands of an operator that works along `axis`, and does not broadcast."""
        varying = [isinstance(part, Traced) and bool(part.source) for part in parts]
        names = [self.name(part, dtype) for part, dtype in zip(parts, dtypes, strict=True)]
        if all(varying):
            return names
        shape = self.node("Shape", self.node("Slice", names[varying.index(True)], [0], [1], [axis]))
        return [name if own else self.node("Expand", name, shape) for name, own in zip(names, varying, strict=True)]

    def _indexed(self, array: Traced, index: list[Any]) -> str:
        """Indexing by slices without a step, None, an ellipsis, integers, and at most one array of integers."""
        name, axis = self.name(array), 0
        for part in index:
            if part is ...:
                axis += array.ndim - sum(other is not None and other is not ... for other in index)
            elif part is None:
                name, axis = self.node("Unsqueeze", name, [axis]), axis + 1
            elif isinstance(part, slice):
                bounds = [part.start or 0], [2**62 if part.stop is None else part.stop]
                name = name if part == slice(None) else self.node("Slice", name, *bounds, [axis])
                axis += 1
            else:
                name, axis = self.node("Gather", name, part, axis=axis), axis + getattr(part, "ndim", 0)
        return name


def _kind(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
