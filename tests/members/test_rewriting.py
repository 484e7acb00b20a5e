import numpy as np
import onnx
import pytest
import torch
from torch import nn

from ecam.members.graphs.editing import finished
from ecam.members.graphs.rewriting import spare_work
from ecam.members.graphs.runtime import core, read_onnx

INPUTS = torch.randn(1, 3, 9, 9, generator=torch.Generator().manual_seed(0))


class Function(nn.Module):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, inputs):
        return self.function(inputs, *self.layers)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def rewritten(kind, function, *layers):
    """The nodes of that kind, once it is known that the graph is valid and answers as torch does."""
    network = Function(function, layers).eval().requires_grad_(False)
    model = torch.onnx.export(network, (INPUTS,), opset_version=18, verbose=False).model
    names = [output.name for output in model.graph.outputs]
    spare_work(model)
    onnx.checker.check_model(content := finished(model), full_check=True)
    run = core().compile_model(read_onnx(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    ours = run(INPUTS.numpy())
    for name, right in zip(names, network(INPUTS), strict=True):
        np.testing.assert_allclose(ours[name], right, atol=1e-4)
    return [node for node in model.graph if node.op_type == kind]


def pools(convolution, *poolings):
    return rewritten(
        "AveragePool", lambda x, *layers: [pool(layers[0](x)) for pool in layers[1:]], convolution, *poolings
    )


@pytest.mark.parametrize("pooling", [{}, {"padding": 1}, {"padding": 1, "count_include_pad": False}])
def test_averaging_moves_before_a_pointwise_convolution(pooling):
    (pool,) = pools(nn.Conv2d(3, 4, 1, bias=False), nn.AvgPool2d(2, **pooling))
    assert pool.inputs[0].is_graph_input()


@pytest.mark.parametrize("other", [{"kernel_size": 3}, {"stride": 2}, {"padding": 1}, {"bias": True}])
def test_averaging_stays_after_any_other(other):
    (pool,) = pools(nn.Conv2d(3, 4, **{"kernel_size": 1, "bias": False} | other), nn.AvgPool2d(2, padding=1))
    assert not pool.inputs[0].is_graph_input()


def test_averaging_stays_after_a_convolution_that_others_read():
    (pool,) = pools(nn.Conv2d(3, 4, 1, bias=False), nn.AvgPool2d(2), nn.ReLU())
    assert not pool.inputs[0].is_graph_input()


def test_a_dense_block_joins_two_pieces_at_a_time():
    def block(inputs, first, *others):
        pieces = [first(inputs)]
        for layer in others:
            pieces.append(layer(torch.cat(pieces, 1)))
        return torch.cat(pieces, 1), torch.cat(pieces[:3], 2)

    joins = rewritten("Concat", block, *(nn.Conv2d(width, 4, 1) for width in (3, 4, 8, 12, 16)))
    shapes = sorted((join.attributes["axis"].value, len(join.inputs)) for join in joins)
    assert shapes == [*[(1, 2)] * 4, (2, 3)]


@pytest.mark.parametrize(("over", "rank"), [([9], 3), ([9, 9], 4)])
def test_only_a_layer_norm_over_the_last_axis_sees_a_list_of_positions(over, rank):
    (norm,) = rewritten("LayerNormalization", lambda x, layer: [layer(x)], nn.LayerNorm(over))
    assert len(norm.outputs[0].shape) == rank


@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_sees_a_list_of_positions(bias):
    (linear,) = rewritten("MatMul", lambda x, layer: [layer(x)], nn.Linear(9, 5, bias))
    assert len(linear.outputs[0].shape) == 3


@pytest.mark.parametrize(("padding", "channels"), [(0, 1), (1, 3)])
def test_a_grey_image_is_convolved_once_unless_it_is_padded(padding, channels):
    mean, spread = torch.rand(2, 1, 3, 1, 1) + 0.2
    (first,) = rewritten(
        "Conv", lambda x, layer: [layer((x[:, :1] - mean) / spread)], nn.Conv2d(3, 4, 3, padding=padding)
    )
    assert first.inputs[0].shape[1] == channels and len(first.inputs) == 2


def test_a_batch_norm_becomes_a_scale_and_a_shift():
    norm = nn.BatchNorm2d(3, eps=0.1)
    for numbers in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(numbers, 0.1, 2)
    assert not rewritten("BatchNormalization", lambda x, layer: [layer(x)], norm)
