import numpy as np
import pytest

from ecam.members.graphs.quantising import with_int8_linear_layers
from ecam.members.graphs.rewriting import spare_work
from ecam.members.graphs.runtime import core, openvino

ops = openvino().opset13
INPUTS = np.random.default_rng(0).normal(size=(1, 3, 9, 9)).astype(np.float32)


def convolved(inputs, side=1, stride=1, pad=0, seed=0):
    weights = np.random.default_rng(seed).normal(size=(4, inputs.shape[1], side, side)).astype(np.float32)
    return ops.convolution(inputs, weights, [stride] * 2, [pad] * 2, [pad] * 2, [1, 1])


def pooled(inputs, pad=0, exclude_pad=False):
    return ops.avg_pool(inputs, [2, 2], [pad] * 2, [pad] * 2, [2, 2], exclude_pad)


def rewritten(build, kind):
    """The nodes of that kind, once it is known that the answers are kept."""
    start = ops.parameter(INPUTS.shape, np.float32)
    model = openvino().Model(build(start), [start])

    def answers():
        return core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(INPUTS).to_tuple()

    before = answers()
    spare_work(model)
    for ours, right in zip(answers(), before, strict=True):
        np.testing.assert_allclose(ours, right, atol=1e-4)
    return [node for node in model.get_ordered_ops() if node.get_type_name() == kind]


@pytest.mark.parametrize("pooling", [{}, {"pad": 1}, {"pad": 1, "exclude_pad": True}])
def test_averaging_moves_before_a_pointwise_convolution(pooling):
    (pool,) = rewritten(lambda start: [ops.relu(pooled(convolved(start), **pooling))], "AvgPool")
    assert pool.input_value(0).get_node().get_type_name() == "Parameter"


@pytest.mark.parametrize(
    "build",
    [
        lambda start: [pooled(convolved(start, side=3))],
        lambda start: [pooled(convolved(start, stride=2))],
        lambda start: [pooled(convolved(start, pad=1))],
        lambda start: [pooled(shared := convolved(start)), ops.relu(shared)],
    ],
)
def test_averaging_stays_after_any_other(build):
    (pool,) = rewritten(build, "AvgPool")
    assert pool.input_value(0).get_node().get_type_name() == "Convolution"


def test_a_dense_block_joins_two_pieces_at_a_time():
    def block(start):
        layers = [convolved(start)]
        for seed in range(4):
            layers.append(convolved(ops.concat(layers, 1) if seed else layers[0], seed=seed))
        return [ops.concat(layers, 1), ops.concat(layers[:3], 2)]

    joins = rewritten(block, "Concat")
    assert sorted((join.get_attributes()["axis"], len(join.inputs())) for join in joins) == [
        *[(1, 2)] * 4,
        (2, 3),
    ]


@pytest.mark.parametrize(("axes", "rank"), [([3], 3), ([-1], 3), ([1], 4), ([2, 3], 4)])
def test_only_a_layer_norm_over_the_last_axis_sees_a_list_of_positions(axes, rank):
    (norm,) = rewritten(lambda start: [ops.relu(ops.mvn(start, axes, True, 1e-6, "inside_sqrt"))], "MVN")
    assert len(norm.shape) == rank


@pytest.mark.parametrize(("width", "rounded"), [(256, True), (96, True), (100, False)])
def test_a_linear_layer_is_rounded_to_int8_in_a_copy_and_keeps_its_answers(width, rounded):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(1, 5, width)).astype(np.float32)
    weights = (random.normal(size=(width, 4)) * [1, 1e-3, 100, 0]).astype(np.float32)
    start = ops.parameter(inputs.shape, np.float32)
    model = openvino().Model([ops.matmul(start, weights, False, False)], [start])
    copy, settings = with_int8_linear_layers(model)
    has_int8 = [
        any(node.get_element_type() == openvino().Type.i8 for node in one.get_ordered_ops())
        for one in (model, copy)
    ]
    assert has_int8 == [False, rounded]
    ours, right = core().compile_model(copy, "CPU", settings)(inputs)[0], inputs @ weights
    assert (np.abs(ours - right) <= 0.05 * np.abs(right).max(1)).all()
