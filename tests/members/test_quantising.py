"""A member's second graph, in int8."""

import functools

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ecam.members.graphs import quantising
from ecam.members.graphs.calibrating import Usual, varied_phantoms
from ecam.members.graphs.graph import Graph
from ecam.members.graphs.quantising import in_int8
from tests import tiny

CHESTS = varied_phantoms(128, 4, seed=7)


def as_if_trained(member):
    """New blocks add next to nothing, and new layer norms have no scale or shift."""
    for name, values in member.named_parameters():
        if name.endswith("gamma") or "norm" in name:
            values.data.uniform_(0.2, 1)
    return member


MEMBERS = {
    "convolutions": lambda: tiny.member(size=128, mirror=True),
    "resnet10t": lambda: tiny.member("resnet10t", size=128),
    "convnext": lambda: as_if_trained(tiny.member("test_convnext", size=128)),
    "transformer": lambda: as_if_trained(tiny.frozen_member(size=128)),
}


@functools.cache
def graphs_of(kind):
    exact = MEMBERS[kind]().graph("cam", "key")
    return exact, in_int8(exact)


def rounded_layers(content):
    """For each convolution and matrix product, in order: its kind, and whether its inputs are in 8 bits."""
    nodes = onnx.ModelProto.FromString(content).graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [(node.op_type, node.input[0] in rounded) for node in nodes if node.op_type in ("Conv", "MatMul")]


@pytest.mark.parametrize("kind", MEMBERS)
def test_it_is_valid_and_smaller_and_gives_nearly_the_same_features_on_other_images(kind):
    exact, int8 = graphs_of(kind)
    onnx.checker.check_model(int8, full_check=True)
    assert len(int8) < len(exact) and Graph(int8).facts == Graph(exact).facts
    right, ours = (Graph(one).run_body(CHESTS, "float32") for one in (exact, int8))
    assert 0.001 < np.sqrt(np.mean((ours - right) ** 2) / right.var(0).mean()) < 0.15


def test_the_early_convolutions_and_the_last_stay_in_float():
    layers = [rounded for kind, rounded in rounded_layers(graphs_of("convolutions")[1]) if kind == "Conv"]
    assert any(layers) and not any(layers[:3]) and not layers[-1]


def test_a_transformers_head_stays_in_float():
    layers = [rounded for kind, rounded in rounded_layers(graphs_of("transformer")[1]) if kind == "MatMul"]
    assert layers[0] and not any(layers[-8:])


def test_the_same_graph_is_always_rounded_alike():
    exact, int8 = graphs_of("convolutions")
    assert in_int8(exact) == int8


def test_there_is_none_if_the_features_would_move_too_far(monkeypatch):
    monkeypatch.setattr(quantising, "_HEADROOM", 0.05)
    assert in_int8(graphs_of("convolutions")[0]) is None


def test_there_is_none_if_no_layer_is_deep():
    assert in_int8(tiny.member(stride=8).graph("cam", "key")) is None


def test_only_an_image_whose_values_outgrow_8_bits_is_run_again_in_the_exact_graph(usual_and_odd):
    content, images = MEMBERS["convolutions"]().graph("cam", "key"), usual_and_odd
    exact, int8 = Graph(content), Graph(in_int8(content))
    ours = int8.run_body(images, "float32", lambda: exact)  # the mirror images come last
    np.testing.assert_array_equal(ours[0::2], int8.run_body(images, "float32")[0::2])
    np.testing.assert_array_equal(ours[1::2], exact.run_body(images, "float32")[1::2])
    assert not np.allclose(ours[1], int8.run_body(images, "float32")[1], atol=0.1)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sampled_from(["Conv", "MatMul"]), st.sampled_from([0, 1e-3, 0.1, 1, 1e3]), st.integers(0, 999))
def test_the_usual_values_fit_in_8_bits(kind, negative, seed):
    highest, lowest = np.random.default_rng(seed).lognormal(0, 3, (2, 6)).astype(np.float32)
    scale = quantising._scale_for(kind, Usual(-negative * lowest, highest, highest / 2))
    if kind == "Conv" and negative:
        assert scale is None
    else:
        numbers, limits = (
            np.rint(np.stack([-negative * lowest, highest]) / scale.steps),
            np.iinfo(scale.zero.dtype),
        )
        assert limits.min <= (numbers + scale.zero).min() and (numbers + scale.zero).max() <= limits.max
