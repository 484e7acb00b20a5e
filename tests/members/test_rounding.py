import pytest
import torch

from ecam.members.folding import fold
from ecam.members.kernels import Convolution
from tests import tiny


@pytest.mark.parametrize("groups", [1, 4, 8])
def test_rounded_weights_leave_the_mean_output_as_it_was(groups):
    torch.manual_seed(0)
    conv, mean = torch.nn.Conv2d(8, 8, 3, groups=groups, bias=False), torch.rand(8) * 100
    flat = mean.view(1, 8, 1, 1).expand(1, 8, 3, 3)
    with torch.no_grad():
        conv.weight -= (conv(flat) / torch.conv2d(flat, conv.weight * 0 + 1, groups=groups)).view(8, 1, 1, 1)
    kernel = Convolution(conv)
    kernel.round_to(torch.bfloat16, mean)
    uncorrected = torch.conv2d(flat, kernel.weight.float(), groups=groups).flatten()
    assert (uncorrected + kernel.bias).norm() < 0.02 * uncorrected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("backbone", ["densenet121", "test_convnext", "test_nfnet", "tf_efficientnet_lite0"])
def test_any_kind_of_stem_and_block_runs_in_16_bits(backbone, dtype):
    member = tiny.member(backbone)
    with torch.no_grad():
        inputs = member.prepare(tiny.squares(1, 64))
        exact, ours = member.forward_features(inputs), fold(member, dtype)(inputs)
    assert ours.dtype is dtype
    assert (ours - exact).norm() < 0.15 * exact.norm()


@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_byobnet"])
def test_16_bits_err_less_than_a_plain_cast(backbone):
    member = tiny.member(backbone)
    with torch.no_grad():
        inputs = member.prepare(tiny.squares(8, 64))
        exact, ours = member.forward_features(inputs), fold(member, torch.bfloat16)(inputs)
        plain = member.bfloat16().forward_features(inputs.bfloat16())
    assert ours.dtype is torch.bfloat16
    assert (ours - exact).mean((2, 3)).norm() < 0.7 * (plain - exact).mean((2, 3)).norm()
