"""Writing a member as an ONNX graph, by recording what its own torch code does."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ecam.members.graphs.checking import Facts
from ecam.members.graphs.editing import finished
from ecam.members.graphs.graph import Graph
from ecam.members.graphs.rewriting import spare_work
from ecam.members.maps.methods import FROM_CLASS_MAP, FROM_GRADIENTS

if TYPE_CHECKING:
    from ecam.members.staged import StagedMember

_OPSET = 18
_TOLERANCE = 2e-3  # as a share of an output's largest value


class _Whole(nn.Module):
    """From one image's pixels to the graph's outputs, by name."""

    def __init__(self, member: "StagedMember", method: str) -> None:
        super().__init__()
        self.member, self.method = member, method
        self.body_name, self.encode = member.encoding("float32")

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        inputs = self.member.inputs_of(pixels)
        # Some releases of torch record the pooling of channels-last features as a loop, which OpenVINO cannot read.
        features = self.encode(inputs).contiguous()
        answer = self.member.answer(inputs, features, self.encode)
        outputs = {"features": features, "logits": answer.logits, "embedding": answer.embedding}
        if answer.chest is not None:
            outputs["chest"] = answer.chest
        # A graph has no backward pass, so it makes a map from gradients only where they are known beforehand.
        if self.method in FROM_CLASS_MAP + (FROM_GRADIENTS if answer.activations.known_gradients else ()):
            outputs["maps"] = answer.maps(self.method, [0], range(answer.logits.shape[1]))
        return outputs


def exported(member: "StagedMember", method: str, key: str) -> bytes:
    """The graph of a member that is on the CPU. It raises unless the graph gives what torch gives."""
    with torch.no_grad(), _quiet():
        whole = _Whole(member, method).eval().requires_grad_(False)
        recorded, other = member.clouds(2).split(1)
        expected = whole(other)
        program: Any = torch.onnx.export(
            whole,
            (recorded.clone(),),
            input_names=["pixels"],
            output_names=list(expected),
            opset_version=_OPSET,
            verbose=False,
        )
    model = program.model
    spare_work(model)
    facts = Facts(
        key=key, body_name=whole.body_name, embedding_ignores_labels=member.embedding_ignores_labels
    )
    model.metadata_props["ecam"] = facts.model_dump_json()
    content = finished(model)

    ours = Graph(content)
    features = ours.run_body(other.numpy(), "float32")
    for name, given in (ours.run_rest(features, 1) | {"features": features}).items():
        right = expected[name].numpy()
        if (
            given.shape != right.shape
            or not np.abs(given - right).max() <= _TOLERANCE * np.abs(right).max() + 1e-6
        ):
            raise ValueError(f"its graph gives other {name} than torch does")
    return content


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are for torch's developers."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
