"""Small steps for changing an ONNX graph in memory."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxscript import ir
from onnxscript.ir import Node, Value


def stored_in(value: Value | None) -> NDArray[Any] | None:
    """Its numbers, if it is a constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def made_by(value: Value, *kinds: str) -> Any:
    """The node that gives the value, if it is of one of these kinds."""
    node = value.producer()
    return node if node is not None and node.op_type in kinds else None


def only_reader(value: Value, *kinds: str) -> Any:
    """The node that reads the value, if it is of one of these kinds and nothing else needs the value."""
    readers = value.consumers()
    alone = len(readers) == 1 and not value.is_graph_output()
    return readers[0] if alone and readers[0].op_type in kinds else None


def setting(node: Node, name: str, default: Any) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def constant(near: Any, numbers: NDArray[Any]) -> Value:
    """A new constant in the graph of that node."""
    names = (f"{near.outputs[0].name}.{number}" for number in itertools.count())
    name = next(one for one in names if one not in near.graph.initializers)
    value = ir.val(name, const_value=ir.tensor(np.asarray(numbers, order="C"), name=name))
    near.graph.register_initializer(value)
    return value


def put_before(node: Any, kind: str, *inputs: Any, **settings: Any) -> Value:
    """A new node's output. Inputs that are arrays become constants."""
    values = [one if isinstance(one, Value) else constant(node, one) for one in inputs]
    node.prepend(new := ir.node(kind, values, settings))
    return new.outputs[0]


def put_after(node: Any, kind: str, numbers: NDArray[Any]) -> None:
    """A new node, which takes that one's output and these numbers, and whose output takes its place."""
    node.append(new := ir.node(kind, [None, constant(node, numbers)]))
    replace(node.outputs[0], new.outputs[0])
    new.replace_input_with(0, node.outputs[0])


def add_bias(layer: Any, bias: NDArray[Any]) -> None:
    """One number for each output of a convolution or a linear layer. It joins the bias that is there."""
    if layer.op_type == "Conv":
        bias = bias.reshape(1, -1, *[1] * (len(layer.outputs[0].shape) - 2))
    addition = only_reader(layer.outputs[0], "Add")
    if addition and (earlier := stored_in(addition.inputs[1])) is not None:
        addition.replace_input_with(1, constant(addition, earlier + bias))
    else:
        put_after(layer, "Add", bias)


def replace(old: Value, new: Value) -> None:
    """The new value takes the old one's readers and its name, which may be an output's. The old one is renamed."""
    new.name, new.shape, new.type, old.name = old.name, old.shape, old.type, f"{old.name}_before"
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def finished(model: ir.Model) -> bytes:
    """The file's content, without what no output needs any more."""
    passes = ir.passes.common
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.NameFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # torch's notes hold paths on this machine
    )(model)
    graph = model.graph
    for value in (
        *graph.inputs,
        *graph.initializers.values(),
        *(one for node in graph for one in node.outputs),
    ):
        value.metadata_props.clear()
    return ir.to_proto(model).SerializeToString(deterministic=True)
