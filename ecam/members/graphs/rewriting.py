"""Changes to an exported graph that spare work and keep its answers, and that OpenVINO does not make itself."""

from typing import Any

import numpy as np
from onnxscript import ir

from ecam.members.graphs.editing import (
    add_bias,
    constant,
    made_by,
    only_reader,
    put_after,
    put_before,
    replace,
    setting,
    stored_in,
)


def spare_work(model: ir.Model) -> None:
    """Change the model in place."""
    joins: dict[tuple, ir.Value] = {}
    for node in list(model.graph):
        if node.op_type == "Conv":
            _add_bias_apart(node)
            _convolve_in_grey(node)
        elif node.op_type == "BatchNormalization":
            _scale_and_shift(node)
        elif node.op_type == "AveragePool":
            _pool_first(node)
        elif node.op_type == "Concat":
            _extend_earlier_join(node, joins)
        elif node.op_type == "LayerNormalization":
            _normalise_as_a_list(node)
        elif node.op_type == "MatMul":
            _multiply_as_a_list(node)


def _add_bias_apart(convolution: Any) -> None:
    """OpenVINO joins them again. Left inside, a bias becomes eight more nodes, which are slow to compile."""
    if len(convolution.inputs) == 3 and (bias := stored_in(convolution.inputs[2])) is not None:
        convolution.resize_inputs(2)
        add_bias(convolution, bias)


def _scale_and_shift(norm: Any) -> None:
    """A batch norm with its statistics worked in is quicker to compile."""
    numbers: list[Any] = [stored_in(one) for one in norm.inputs[1:]]
    if len(norm.inputs[0].shape) != 4 or any(one is None for one in numbers):
        return
    weight, bias, mean, variance = (one.reshape(1, -1, 1, 1) for one in numbers)
    scale = weight / np.sqrt(variance + np.float32(setting(norm, "epsilon", 1e-5)))
    scaled = put_before(norm, "Mul", norm.inputs[0], scale)
    replace(norm.outputs[0], put_before(norm, "Add", scaled, bias - mean * scale))


def _convolve_in_grey(convolution: Any) -> None:
    """A network's three colours are one grey image, each less a mean and over a spread. The weights can do that."""
    division = made_by(convolution.inputs[0], "Div")
    subtraction = division and made_by(division.inputs[0], "Sub")
    if not subtraction or not _is_plain(convolution):
        return
    grey = subtraction.inputs[0]
    mean, spread, weights = (stored_in(node.inputs[1]) for node in (subtraction, division, convolution))
    if mean is None or spread is None or weights is None:
        return
    if grey.shape[1] == 1 and mean.shape == spread.shape == (1, weights.shape[1], 1, 1):
        convolution.replace_input_with(0, grey)
        convolution.replace_input_with(1, constant(convolution, (weights / spread).sum(1, keepdims=True)))
        add_bias(convolution, -(weights / spread * mean).sum((1, 2, 3)))


def _pool_first(pool: Any) -> None:
    """Averaging and a 1 x 1 convolution commute, and averaging leaves fewer positions to convolve."""
    convolution = made_by(pool.inputs[0], "Conv")
    if (
        not convolution
        or not only_reader(convolution.outputs[0], "AveragePool")
        or not _is_plain(convolution)
    ):
        return
    inputs, weights, *bias = convolution.inputs
    if bias or {*weights.shape[2:], *setting(convolution, "strides", ())} != {1}:
        return
    pooled = put_before(pool, "AveragePool", inputs, **pool.attributes)
    pooled.type, pooled.shape = inputs.type, ir.Shape([*inputs.shape[:2], *pool.outputs[0].shape[2:]])
    replace(pool.outputs[0], put_before(pool, "Conv", pooled, weights, **convolution.attributes))


def _extend_earlier_join(join: Any, joins: dict[tuple, ir.Value]) -> None:
    """A dense block joins all its layers again after each new one. Two long pieces are copied faster than many."""
    key = (setting(join, "axis", None), *join.inputs)
    joins[key] = join.outputs[0]
    if key[:-1] in joins:
        join.resize_inputs(2)
        join.replace_input_with(0, joins[key[:-1]])
        join.replace_input_with(1, key[-1])


def _normalise_as_a_list(norm: Any) -> None:
    """Otherwise OpenVINO moves a layer norm out from between its transpositions, and copies the grid twice for it."""
    if len(norm.inputs[0].shape) == 4 and setting(norm, "axis", -1) % 4 == 3:
        norm.attributes.add(ir.AttrInt64("axis", -1))
        _list_positions([norm])


def _multiply_as_a_list(product: Any) -> None:
    """Otherwise OpenVINO adds a linear layer's bias in a pass of its own."""
    weights, addition = stored_in(product.inputs[1]), only_reader(product.outputs[0], "Add")
    if weights is not None and weights.ndim == 2 and len(product.inputs[0].shape) == 4:
        bias = stored_in(addition.inputs[1]) if addition else None
        _list_positions([product, addition] if bias is not None and bias.ndim == 1 else [product])


def _list_positions(chain: list[Any]) -> None:
    """These nodes, which work on each position of a grid by itself, get all positions as one list."""
    first, last = chain[0], chain[-1]
    images, rows, columns, channels = first.inputs[0].shape
    first.replace_input_with(
        0, put_before(first, "Reshape", first.inputs[0], np.array([images, -1, channels]))
    )
    put_after(last, "Reshape", np.array(list(last.outputs[0].shape)))
    for node in chain:
        node.outputs[0].shape = ir.Shape([images, rows * columns, node.outputs[0].shape[3]])


def _is_plain(convolution: ir.Node) -> bool:
    """It pads nothing, and each output sees every channel."""
    pads = any(setting(convolution, "pads", ())) or setting(convolution, "auto_pad", "NOTSET") != "NOTSET"
    return not pads and setting(convolution, "group", 1) == 1
