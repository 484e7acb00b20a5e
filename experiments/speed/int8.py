"""Whether fixed int8 scales would keep the answers: python -m experiments.speed.int8 ENSEMBLE DATA_DIR [--branches]

The first convolution, those that work channel by channel, attention's own products and the heads stay in float.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
from onnxruntime import quantization

from ecam.data.cache import cached_input
from ecam.data.loading import load_for_scoring
from ecam.data.settings import DataSettings
from ecam.ensemble.ensemble import Ensemble
from ecam.evaluation.observing import Observer
from ecam.fusion.voting import vote
from ecam.members.graphs.graph import Graph

CALIBRATION_IMAGES, TEST_IMAGES = 32, 200


def in_branches(nodes: list[Any]) -> set[str]:
    """The names of the nodes that a residual shortcut passes by."""
    behind: dict[str, set[str]] = {}  # for each value, all that it was made from
    passed: set[str] = set()
    for node in nodes:
        sources = [one for one in node.input if one in behind]
        made_from = set(sources).union(*(behind[one] for one in sources))
        behind |= dict.fromkeys(node.output, made_from)
        if node.op_type == "Add" and len(sources) == 2:
            shortcut, branch = sorted(sources, key=lambda one: len(behind[one]))
            if shortcut in behind[branch]:
                passed |= {branch} | behind[branch] - behind[shortcut] - {shortcut}
    return {node.name for node in nodes if passed.intersection(node.output)}


def in_int8(content: bytes, images: list[np.ndarray], only_branches: bool) -> bytes:
    model = onnx.ModelProto.FromString(content)
    weights = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    nodes = list(model.graph.node)
    body = nodes[: next(place for place, node in enumerate(nodes) if "features" in node.output) + 1]
    layers = [node for node in body if node.op_type in ("Conv", "MatMul") and node.input[1] in weights]
    chosen = [node.name for node in layers[1:] if weights[node.input[1]][1] > 1]
    if only_branches and not (chosen := sorted(in_branches(body).intersection(chosen))):
        return content
    feed = ({"pixels": image[None]} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        quantization.quantize_static(
            model,
            file := Path(folder, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(feed, None)),
            op_types_to_quantize=["Conv", "MatMul"],
            nodes_to_quantize=chosen,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Conv", "MatMul"], "QuantizeBias": False},
        )
        return file.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ensemble", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--branches", action="store_true", help="round only the branches of residual blocks")
    options = parser.parse_args()
    folder, data = options.ensemble, options.data
    exact, default, rounded = (Ensemble.load(folder, precision=one) for one in ("float32", "auto", "auto"))
    catalog = load_for_scoring(DataSettings(root=data, findings=list(exact.findings)))
    paths = [catalog.path(row) for row in catalog.rows("val")[:CALIBRATION_IMAGES]]
    members: list[Any] = rounded._members
    for member in members:
        images = [cached_input(one, member.spec.size) for one in paths]
        member.graph = Graph(in_int8(member.read_graph(), images, options.branches))
    rows, right = catalog.rows("test")[:TEST_IMAGES].tolist(), None
    for name, ensemble in (("float32", exact), (default.precision, default), ("int8", rounded)):
        Observer(catalog).observe_rows(ensemble, rows[:4], "fitting")
        start = time.process_time()
        logits = Observer(catalog).observe_rows(ensemble, rows, "fitting").logits_of(rows)
        each = (time.process_time() - start) / len(rows)
        probability = vote(logits, exact.manifest.findings).probability
        right = probability if right is None else right
        gaps = np.abs(probability - right)
        print(
            f"{name}: {each * 1e3:.0f} ms, {np.mean(gaps <= 0.02):.1%} within 0.02, the largest gap {gaps.max():.4f}."
        )


if __name__ == "__main__":
    main()
