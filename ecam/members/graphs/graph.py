"""One ONNX graph in OpenVINO. It runs as three stages, of which only the second is ever rounded.

The *stem* holds the first convolution and its norm, which take small differences of large values. The *trunk*
ends at the `features`, and the *rest* gives the answers.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ecam.members.graphs.checking import checked_facts
from ecam.members.graphs.runtime import core, openvino, read_onnx
from ecam.members.streams import current_streams

PRECISIONS = {"float32": "f32", "bfloat16": "bf16"}  # and OpenVINO's names for them
_FOLLOWERS = (
    "Add",
    "Multiply",
    "Relu",
    "Clamp",
    "Maximum",
    "Minimum",
    "MaxPool",
    "MVN",
    "Reshape",
    "Transpose",
)


class Graph:
    """It takes one image at a time, so no answer depends on its batch. Several threads may share it."""

    def __init__(self, content: bytes) -> None:
        """It raises a ValueError for content that is no member's graph, and a RuntimeError if OpenVINO fails."""
        self.facts = checked_facts(content)
        model = read_onnx(content)
        outputs = {one.any_name: one.node.input_value(0) for one in model.outputs}
        features, (pixels,) = _with_channels_last(outputs.pop("features")), model.get_parameters()
        excess = [outputs.pop("excess")] if "excess" in outputs else []
        self._rest = _Stage(list(outputs.values()), _cut_after(features))
        stem_end = _with_channels_last(_end_of_stem(_after_mirroring(pixels.output(0))))
        self._trunk = _Stage([features, *excess], _cut_after(stem_end))
        self._stem = _Stage([stem_end], pixels)
        self.outputs = list(outputs)

    def run_body(
        self, pixels: NDArray[np.uint8], precision: str, exact: Callable[[], "Graph"] | None = None
    ) -> NDArray[np.float32]:
        """The features of (images, size, size). If the member looks at mirror images too, theirs come last.

        An image whose values outgrow this graph's 8 bits is run again, in the same precision, by `exact()`.
        """
        each = np.stack([self._features(image, precision, exact) for image in pixels], 1)
        return each.reshape(-1, *each.shape[2:]).transpose(0, 3, 1, 2)

    def run_rest(self, features: NDArray[np.float32], images: int) -> dict[str, NDArray[np.float32]]:
        """All other outputs, by name."""
        channels_last = features.transpose(0, 2, 3, 1)
        each = [self._rest.run(channels_last[image::images], "float32") for image in range(images)]
        return dict(zip(self.outputs, map(np.concatenate, zip(*each, strict=True)), strict=True))

    def _features(
        self, image: NDArray[np.uint8], precision: str, exact: Callable[[], "Graph"] | None
    ) -> NDArray[np.float32]:
        features, *excess = self._trunk.run(self._stem.run(image[None], "float32")[0], precision)
        return exact()._features(image, precision, None) if exact and excess and excess[0] > 1 else features


def compile_together(graphs: Sequence[Graph], precision: str) -> None:
    """Compile what these graphs are about to need. OpenVINO would use one core, for one stage after another."""
    streams, cores = current_streams()
    bodies = {graph.facts.body_name or id(graph): graph for graph in reversed(graphs)}.values()
    stages = [(graph._trunk, precision) for graph in bodies]
    stages += [(graph._stem, "float32") for graph in bodies] + [(graph._rest, "float32") for graph in graphs]
    with ThreadPoolExecutor(2 * cores - 1) as pool:  # stages are of very unequal length
        for stage, own in stages:
            if stage.is_new(own, streams, cores):
                pool.submit(stage.compiled, own, streams, cores)  # a failure shows when the stage is run


class _Stage:
    """It is compiled on first use, for the way in which the cores are then shared."""

    def __init__(self, ends: list[Any], start: Any) -> None:
        self._model, self._lock = openvino().Model(ends, [start]), threading.Lock()
        self._compiled: dict[tuple[str, int, int], tuple[Any, list[Any]]] = {}  # with its idle requests
        self._tried: set[tuple[str, int, int]] = set()

    def run(self, given: NDArray[Any], precision: str) -> tuple[NDArray[np.float32], ...]:
        compiled, idle = self.compiled(precision, *current_streams())
        with self._lock:
            request = idle.pop() if idle else compiled.create_infer_request()
        shared = openvino().Tensor(np.require(given, requirements=["C", "W"]), shared_memory=True)
        outputs = request.infer(shared).to_tuple()
        idle.append(request)
        return outputs

    def is_new(self, precision: str, streams: int, cores: int) -> bool:
        """Whether nothing has tried to compile it that way."""
        return (precision, streams, cores) not in self._tried

    def compiled(self, precision: str, streams: int, cores: int) -> tuple[Any, list[Any]]:
        with self._lock:
            self._tried.add((precision, streams, cores))
            if (precision, streams, cores) not in self._compiled:
                settings = {
                    "INFERENCE_PRECISION_HINT": PRECISIONS[precision],
                    "NUM_STREAMS": streams,
                    "INFERENCE_NUM_THREADS": cores,
                    "ENABLE_CPU_PINNING": False,  # other processes may share these cores
                    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # only what a graph itself says is rounded to int8
                }
                self._compiled[precision, streams, cores] = (
                    core().compile_model(self._model, "CPU", settings),
                    [],
                )
            return self._compiled[precision, streams, cores]


def _users(output: Any) -> list[Any]:
    """The nodes that read its values."""
    nodes = (user.get_node() for user in output.get_target_inputs())
    return [node for node in nodes if node.get_type_name() != "ShapeOf"]


def _after_mirroring(pixels: Any) -> Any:
    """Where the image has been joined to its mirror image, if the member does that."""
    return next((user.output(0) for user in _users(pixels) if user.get_type_name() == "Concat"), pixels)


def _end_of_stem(inputs: Any) -> Any:
    """The output of the first convolution, or of the light steps after it, if nothing bypasses them."""
    end, convolved = inputs, False
    while len(_users(end)) == 1:
        (user,) = _users(end)
        if user.get_type_name() == "Result" or (convolved and user.get_type_name() not in _FOLLOWERS):
            break
        end, convolved = user.output(0), convolved or user.get_type_name() == "Convolution"
    return end


def _with_channels_last(output: Any) -> Any:
    """The same values as convolutions keep them, so that they pass between stages without being reordered."""
    if len(output.shape) != 4:
        return output
    readers, transpose = output.get_target_inputs(), openvino().opset13.transpose
    turned = transpose(output, [0, 2, 3, 1])
    back = transpose(turned, [0, 3, 1, 2])
    for reader in readers:
        reader.replace_source_output(back.output(0))
    return turned.output(0)


def _cut_after(output: Any) -> Any:
    """A new input, which takes that output's place for all that follows."""
    start = openvino().opset13.parameter(output.shape, output.element_type)
    for user in output.get_target_inputs():
        if user.get_node().get_type_name() != "Result":
            user.replace_source_output(start.output(0))
    return start
