"""A second graph of a member, whose body does most of its work in 8 bits. It runs where the CPU has bfloat16.

A rounded number is a whole multiple of a *step*. A layer's weights have one step for each output, and its inputs have
fixed steps, wide enough for more than the largest values that phantoms give.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxscript import ir

from ecam.members.graphs.calibrating import Usual, usual_values, varied_phantoms
from ecam.members.graphs.editing import add_bias, finished, made_by, put_before, setting, stored_in
from ecam.members.graphs.graph import Graph

_LEAST_STRIDE = 16  # of a convolution that is rounded; errors in earlier ones would grow on their way
_HEADROOM = 1.4  # the range of 8 bits, as a multiple of the phantoms' largest value
_WATCHED_LAYERS = 4
_MOST_OVERSHOOT = 2  # the factor by which a watched peak may pass the range without harm
_PHANTOMS, _OTHER_PHANTOMS = 8, 4  # to set the steps, and to check the result
_MOST_ERROR = 0.18  # in the features, as a share of how much they differ between images


class _Scale(NamedTuple):
    """A value x becomes the 8-bit number x / steps + zero."""

    steps: NDArray[np.float32]  # one for each channel, or one for all
    zero: NDArray[Any]  # its type says whether the numbers have a sign


def in_int8(content: bytes) -> bytes | None:
    """None if the graph has no layer to round, or if rounding would move its features too far.

    That check also catches the few graphs that OpenVINO rounds wrongly.
    """
    model = ir.from_proto(onnx.ModelProto.FromString(content))
    size = model.graph.inputs[0].shape[-1]
    if not (layers := _layers_to_round(model.graph, size)):
        return None
    axes = {layer.inputs[0].name: 1 if layer.op_type == "Conv" else -1 for layer in layers}
    usual = usual_values(content, axes, varied_phantoms(size, _PHANTOMS, seed=0))
    rounded: dict[ir.Value, ir.Value] = {}  # several layers may read the same inputs
    limits: dict[ir.Value, np.float32] = {}  # of the convolutions' inputs
    for layer in layers:
        inputs = layer.inputs[0]
        if scale := _scale_for(layer.op_type, usual[inputs.name]):
            if inputs not in rounded:
                zeros = np.full(scale.steps.shape, scale.zero)
                whole = put_before(layer, "QuantizeLinear", inputs, scale.steps, zeros, axis=-1)
                rounded[inputs] = put_before(layer, "DequantizeLinear", whole, np.float32(1))
            if layer.op_type == "Conv":
                limits[inputs] = scale.steps.max() * np.float32(255 * _MOST_OVERSHOOT)
            layer.replace_input_with(0, rounded[inputs])
            _round_weights(layer, scale, usual[inputs.name].mean)
    if not rounded:
        return None
    if limits:
        _watch(model.graph, limits)
    result, images = finished(model), varied_phantoms(size, _OTHER_PHANTOMS, seed=1)
    right, ours = (Graph(one).run_body(images, "float32") for one in (content, result))
    return result if np.mean((ours - right) ** 2) <= _MOST_ERROR**2 * right.var(0).mean() else None


def _watch(graph: Any, limits: dict[ir.Value, np.float32]) -> None:
    """Add the output `excess`, which is above 1 for an image whose values pass a limit.

    No norm bounds a convolution's inputs, and an odd image can make them a hundred times as large as usual. That shows
    in many layers at once, so a few are enough to watch.
    """
    end, shares = graph[-1], []
    for value in list(limits)[:: math.ceil(len(limits) / _WATCHED_LAYERS)]:
        shares.append(put_before(end, "Div", put_before(end, "ReduceMax", value, keepdims=0), limits[value]))
    excess = put_before(end, "Max", *shares)
    excess.name, excess.dtype, excess.shape = "excess", ir.DataType.FLOAT, ir.Shape([])
    graph.outputs.append(excess)


def _layers_to_round(graph: Any, size: int) -> list[Any]:
    """The body's deep convolutions that work across channels, and its linear layers if layer norms bound them.

    The first convolution stays as it is, and so does the last, whose errors nothing would average out.
    """
    needed = {one for one in graph.outputs if one.name == "features"}
    layers: list[Any] = []
    for node in reversed(graph):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            if node.op_type in ("Conv", "MatMul") and stored_in(node.inputs[1]) is not None:
                layers.insert(0, node)
    is_normed = any(made_by(value, "LayerNormalization") for value in needed if value is not None)
    linear = [
        node for node in layers if is_normed and node.op_type == "MatMul" and len(node.inputs[1].shape) == 2
    ]
    convolutions = [node for node in layers if node.op_type == "Conv"][1:-1]
    return linear + [
        node
        for node in convolutions
        if setting(node, "group", 1) == 1 and 1 < node.outputs[0].shape[-1] <= math.ceil(size / _LEAST_STRIDE)
    ]


def _scale_for(kind: str, usual: Usual) -> _Scale | None:
    """None where the inputs cannot be rounded."""
    peaks = np.maximum(usual.highest, -usual.lowest)
    if not peaks.max() > 0:
        return None
    top = peaks.max() * np.float32(_HEADROOM)
    if kind == "Conv":  # its padding needs a zero of 0
        return _Scale(np.asarray(top / 255), np.zeros((), np.uint8)) if usual.lowest.min() >= 0 else None
    # The square root shares the burden of an outlying channel between the inputs and the weights.
    spreads = np.sqrt((peaks / peaks.max()).clip(min=0.01))
    below = (-usual.lowest / spreads).max().clip(min=0)
    if below > top / 4:
        return _Scale(spreads * top / 127, np.zeros((), np.int8))
    step = (below + top) / 255  # as after a GELU, few of the numbers are needed below zero
    return _Scale(spreads * step, np.array(np.ceil(below / step), np.uint8))


def _round_weights(layer: Any, scale: _Scale, mean_input: NDArray[np.float32]) -> None:
    """The layer now gets 8-bit numbers. A bias brings its mean output back to what it was."""
    is_linear, stored = layer.op_type == "MatMul", layer.inputs[1].const_value.numpy()
    # Both kinds become (outputs, inputs, taps).
    weights = stored.T[..., None] if is_linear else stored.reshape(*stored.shape[:2], -1)
    scaled = weights * scale.steps.reshape(-1, 1)
    steps = np.abs(scaled).max((1, 2)).clip(min=1e-30) / 127
    whole = np.rint(scaled / steps[:, None, None])
    mean_output = steps * (whole.sum(2) @ (mean_input / scale.steps + scale.zero))
    add_bias(layer, weights.sum(2) @ mean_input - mean_output)
    if is_linear:
        whole, steps = whole[..., 0].T, steps[None]
    else:
        whole, steps = whole.reshape(stored.shape), steps[:, None, None, None]
    floats = put_before(layer, "Cast", whole.astype(np.int8), to=ir.DataType.FLOAT)
    layer.replace_input_with(1, put_before(layer, "Mul", floats, steps))
