"""Write an ONNX graph as arithmetic on symbolic tensors."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np

import fleetfit
from fleetfit.errors import InputError, import_extra

ML_DOMAIN = "ai.onnx.ml"

_OPSETS = {"": 20, ML_DOMAIN: 3}
_IR_VERSION = 9
_MAX_BYTES = 2e9


class Graph:
    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._numbers = count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._made: dict[object, Tensor] = {}  # so that what a blend's members share is worked out once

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
        array = np.asarray(value, dtype)
        if (key := _key(array)) not in self._made:
            self._made[key] = tensor = self._new_tensor(array.dtype)
            self._constants.append(self._onnx.numpy_helper.from_array(array, tensor.name))
        return self._made[key]

    def apply(self, operation: str, *inputs: "Tensor", dtype: Any = None, **attributes: Any) -> "Tensor":
        """The result has the last input's type unless `dtype` says otherwise."""
        names = [tensor.name for tensor in inputs]
        if (key := (operation, *names, *attributes, *map(_key, attributes.values()))) not in self._made:
            self._made[key] = result = self._new_tensor(inputs[-1].dtype if dtype is None else dtype)
            arrays = {name: each for name, each in attributes.items() if isinstance(each, np.ndarray)}
            others = {name: each for name, each in attributes.items() if name not in arrays}
            self._nodes.append(node := self._onnx.helper.make_node(operation, names, [result.name], **others))
            for name, array in arrays.items():
                self._set(node.attribute.add(name=name), array)
        return self._made[key]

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
        if (size := sum(each.ByteSize() for each in (*nodes, *constants))) > _MAX_BYTES:
            raise InputError(
                f"The model would take {size / 1e9:.1f} GB, and an ONNX file holds 2. "
                "Tune it with --max-latency or --single."
            )
        model = helper.make_model(
            helper.make_graph(nodes, "fleetfit", self._inputs, self._outputs, constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fleetfit",
            producer_version=fleetfit.__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _set(self, attribute: Any, array: np.ndarray) -> None:
        """The library's helper would test each element's type, which takes seconds for a blend's trees."""
        if array.dtype.kind == "f":
            attribute.type = attribute.TENSOR
            attribute.t.CopyFrom(self._onnx.numpy_helper.from_array(array))
        else:
            attribute.type = attribute.STRINGS if array.dtype == object else attribute.INTS
            (attribute.strings if array.dtype == object else attribute.ints).extend(array.tolist())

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


def _key(value: Any) -> object:
    """Equal for equal values."""
    if not isinstance(value, np.ndarray):
        return tuple(value) if isinstance(value, list) else value
    content = tuple(value.ravel().tolist()) if value.dtype == object else sha256(value.tobytes()).digest()
    return value.dtype.str, value.shape, content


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

    def columns(self, positions: np.ndarray | list[int] | int) -> "Tensor":
        """One position gives one dimension."""
        return self.then("Gather", self.graph.constant(positions, np.int64), dtype=self.dtype, axis=1)

    def look_up(self, table: np.ndarray) -> "Tensor":
        """The table's rows at these positions."""
        return self.graph.apply("Gather", self.graph.constant(table, table.dtype), self, dtype=table.dtype)

    def is_missing(self) -> "Tensor":
        return self.then("IsNaN", dtype=np.bool_)

    def filled(self, values: Any) -> "Tensor":
        return self.replaced(self.is_missing(), values)

    def replaced(self, where: "Tensor", values: Any) -> "Tensor":
        return self.graph.apply("Where", where, self._tensor_of(values), self)

    def clipped(self, lows: Any, highs: Any) -> "Tensor":
        """NaN stays NaN, which Max and Min do not promise."""
        return self.replaced(self < lows, lows).replaced(self > highs, highs)

    def equals(self, other: Any) -> "Tensor":
        return self.then("Equal", other, dtype=np.bool_)

    def summed(self, axis: int, keepdims: bool = False) -> "Tensor":
        return self.then(
            "ReduceSum", self.graph.constant([axis], np.int64), dtype=self.dtype, keepdims=int(keepdims)
        )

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
