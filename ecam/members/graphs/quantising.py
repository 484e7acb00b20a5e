"""Linear layers in 8 bits, which are most of the work of a transformer or a ConvNeXt."""

from typing import Any

import numpy as np

from ecam.members.graphs.runtime import openvino

# OpenVINO rounds a layer's inputs as it runs, with one scale for this many channels of one position. So no images
# are needed to calibrate it, and an outlying value spoils only its own group.
GROUP = 128


def with_int8_linear_layers(model: Any) -> Any:
    """A copy of an OpenVINO model. A layer whose inputs do not fill whole groups stays as it is."""
    model, ops = model.clone(), openvino().opset13
    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul" or node.get_attributes()["transpose_b"]:
            continue
        source = node.input_value(1).get_node()
        if source.get_type_name() != "Constant" or len(source.shape) != 2 or source.shape[0] % GROUP:
            continue
        weights = source.data  # (inputs, outputs)
        steps = np.maximum(weights.max(0), -weights.min(0))[None].clip(min=1e-30) / 127
        rounded = ops.constant(np.rint(weights / steps).astype(np.int8))
        scaled = ops.multiply(ops.convert(rounded, "f32"), ops.constant(steps))
        node.input(1).replace_source_output(scaled.output(0))
    return model
