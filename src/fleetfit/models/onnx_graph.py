"""Write an ONNX graph as arithmetic on symbolic tensors."""

from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

import fleetfit
from fleetfit.errors import import_extra

ML_DOMAIN = "ai.onnx.ml"

_OPSETS = {"": 20, ML_DOMAIN: 3}
_IR_VERSION = 9


class Graph:
    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._numbers = count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def input(self, name: str, dtype: Any, width: int) -> "Tensor":
        self._inputs.append(
            self._onnx.helper.make_tensor_value_info(name, self._type(dtype), ["rows", width])
        )
        return Tensor(self, name, dtype)

    def output(self, name: str, tensor: "Tensor", shape: tuple[int, ...]) -> None:
        while any(given.name == name for given in self._inputs):
            name += "_"
        self._nodes.append(self._onnx.helper.make_node("Identity", [tensor.name], [name]))
        described = self._onnx.helper.make_tensor_value_info(name, self._type(tensor.dtype), ["rows", *shape])
        self._outputs.append(described)

    def constant(self, value: Any, dtype: Any) -> "Tensor":
        tensor = self._new_tensor(dtype)
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value, dtype), tensor.name))
        return tensor

    def apply(self, operation: str, *inputs: "Tensor", dtype: Any = None, **attributes: Any) -> "Tensor":
        """The result has the last input's type unless `dtype` says otherwise."""
        result = self._new_tensor(dtype or inputs[-1].dtype)
        names = [tensor.name for tensor in inputs]
        self._nodes.append(self._onnx.helper.make_node(operation, names, [result.name], **attributes))
        return result

    def cast(self, tensor: "Tensor", dtype: Any) -> "Tensor":
        return (
            tensor if tensor.dtype == dtype else self.apply("Cast", tensor, dtype=dtype, to=self._type(dtype))
        )

    def side_by_side(self, tensors: list["Tensor"]) -> "Tensor":
        return tensors[0] if len(tensors) == 1 else self.apply("Concat", *tensors, axis=1)

    def serialize(self, metadata: dict[str, str]) -> bytes:
        helper, needed = self._onnx.helper, self._needed_names()
        nodes = [node for node in self._nodes if node.output[0] in needed]
        constants = [constant for constant in self._constants if constant.name in needed]
        model = helper.make_model(
            helper.make_graph(nodes, "fleetfit", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fleetfit",
            producer_version=fleetfit.__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _needed_names(self) -> set[str]:
        """A traced activation also computes its slope, which no output uses."""
        needed = {output.name for output in self._outputs}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
        return needed

    def _new_tensor(self, dtype: Any) -> "Tensor":
        return Tensor(self, f"fleetfit/{next(self._numbers)}", dtype)

    def _type(self, dtype: Any) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(frozen=True)
class Tensor:
    """A value in a graph. Numbers and arrays that meet it become constants of its type."""

    graph: Graph
    name: str
    dtype: Any

    def then(self, operation: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.apply(operation, self, *map(self._tensor_of, others), **attributes)

    def cast(self, dtype: Any) -> "Tensor":
        return self.graph.cast(self, dtype)

    def columns(self, positions: np.ndarray) -> "Tensor":
        return self.then("Gather", self.graph.constant(positions, np.int64), dtype=self.dtype, axis=1)

    def look_up(self, table: np.ndarray) -> "Tensor":
        """The table's rows at these positions."""
        return self.graph.apply("Gather", self.graph.constant(table, table.dtype), self, dtype=table.dtype)

    def is_missing(self) -> "Tensor":
        return self.then("IsNaN", dtype=np.bool_)

    def filled(self, values: Any) -> "Tensor":
        return self.graph.apply("Where", self.is_missing(), self.graph.constant(values, self.dtype), self)

    def _tensor_of(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def __add__(self, other: Any) -> "Tensor":
        return self.then("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.then("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.then("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.then("Div", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> "Tensor":
        return self._tensor_of(other) - self

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self._tensor_of(other) / self

    def __neg__(self) -> "Tensor":
        return self.then("Neg")

    def __lt__(self, other: Any) -> "Tensor":
        return self.then("Less", other, dtype=np.bool_)

    def __le__(self, other: Any) -> "Tensor":
        return self.then("LessOrEqual", other, dtype=np.bool_)

    def __gt__(self, other: Any) -> "Tensor":
        return self.then("Greater", other, dtype=np.bool_)

    def __ge__(self, other: Any) -> "Tensor":
        return self.then("GreaterOrEqual", other, dtype=np.bool_)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.then("MatMul", other)

    def __floordiv__(self, other: float) -> "Tensor":
        return (self / other).then("Floor")

    def __mod__(self, other: float) -> "Tensor":
        return self - self // other * other


def _where(condition: Tensor, *choices: Any) -> Tensor:
    graph = condition.graph
    tensors = (each if isinstance(each, Tensor) else graph.constant(each, np.float32) for each in choices)
    return graph.apply("Where", condition, *tensors)


# What the nets' formulas are written in.
PRIMITIVES = {
    "absolute": lambda x: x.then("Abs"),
    "cos": lambda x: x.then("Cos"),
    "exp": lambda x: x.then("Exp"),
    "expm1": lambda x: x.then("Exp") - 1,
    "log": lambda x: x.then("Log"),
    "maximum": lambda x, y: _where(x < y, y, x),
    "minimum": lambda x, y: _where(x > y, y, x),
    "sqrt": lambda x: x.then("Sqrt"),
    "to_float": lambda x: x.cast(np.float32),
    "where": _where,
}
