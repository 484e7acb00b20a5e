"""What values a graph's layers usually get. They are learnt from phantoms, so no user's image enters a graph."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ecam.data.phantoms import phantom
from ecam.members.graphs.runtime import core, read_onnx


class Usual(NamedTuple):
    """One number for each channel."""

    lowest: NDArray[np.float32]
    highest: NDArray[np.float32]
    mean: NDArray[np.float32]


def varied_phantoms(size: int, count: int, seed: int) -> NDArray[np.uint8]:
    """Phantoms are smoother than radiographs, so half of these have their local contrast raised."""
    random, sharpen = np.random.default_rng(seed), cv2.createCLAHE(4).apply
    chests = [phantom(size, random, lesion=number % 4 < 2)[0] for number in range(count)]
    return np.stack([sharpen(chest) if number % 2 else chest for number, chest in enumerate(chests)])


def usual_values(
    content: bytes, channel_axes: Mapping[str, int], images: NDArray[np.uint8]
) -> dict[str, Usual]:
    """`channel_axes` names values inside the graph, and says which of their axes holds the channels."""
    model = read_onnx(content)
    model.add_outputs(list(channel_axes))
    run = core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False})
    seen: dict[str, list[Any]] = {name: [] for name in channel_axes}
    for image in images:
        outputs = run(image[None])
        for name, axis in channel_axes.items():
            values = np.moveaxis(outputs[name], axis, 0)
            rows = values.reshape(len(values), -1)
            seen[name].append((rows.min(1), rows.max(1), rows.mean(1)))
    return {
        name: Usual(np.min(each, 0)[0], np.max(each, 0)[1], np.mean(each, 0)[2])
        for name, each in seen.items()
    }
