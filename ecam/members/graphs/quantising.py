"""Linear layers in 8 bits, which are most of the work of a transformer or a ConvNeXt.

OpenVINO rounds a layer's inputs as it runs, with one scale for each *group* of a position's channels. So no images
are needed to calibrate it, and an outlying value spoils only its own group.
"""

from typing import Any

import numpy as np

from ecam.members.graphs.runtime import openvino

_GROUPS = (128, 96)  # channels; smaller groups save no time, and larger ones are slower again


def with_int8_linear_layers(model: Any) -> tuple[Any, dict[str, int]]:
    """A copy of an OpenVINO model, and the settings to compile it with.

    A layer whose inputs do not fill whole groups stays as it is.
    """
    model, ops = model.clone(), openvino().opset13
    layers = [(node, weights) for node in model.get_ordered_ops() if (weights := _weights(node)) is not None]
    group = max(_GROUPS, key=lambda size: sum(len(weights) % size == 0 for _, weights in layers))
    for node, weights in layers:
        if len(weights) % group == 0:
            steps = np.maximum(weights.max(0), -weights.min(0))[None].clip(min=1e-30) / 127
            rounded = ops.constant(np.rint(weights / steps).astype(np.int8))
            scaled = ops.multiply(ops.convert(rounded, "f32"), ops.constant(steps))
            node.input(1).replace_source_output(scaled.output(0))
    return model, {"DYNAMIC_QUANTIZATION_GROUP_SIZE": group}


def _weights(node: Any) -> np.ndarray | None:
    """(inputs, outputs), if the node is a linear layer."""
    if node.get_type_name() != "MatMul" or node.get_attributes()["transpose_b"]:
        return None
    source = node.input_value(1).get_node()
    return source.data if source.get_type_name() == "Constant" and len(source.shape) == 2 else None
