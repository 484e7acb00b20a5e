import cv2
import numpy as np
import pytest
import pytorch_grad_cam
import torch
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

from ecam import EcamError
from ecam.ensemble import storage
from ecam.ensemble.manifest import FindingSpec, Manifest, Voter
from ecam.fusion.fuse import PAPER
from ecam.maps.methods import REFERENCE, make_maps, rescale
from ecam.members.runner import Runner
from tests import tiny

LIBRARY = {
    "gradcam": "GradCAM",
    "gradcampp": "GradCAMPlusPlus",
    REFERENCE: "GradCAMPlusPlus",
    "hirescam": "HiResCAM",
    "xgradcam": "XGradCAM",
    "layercam": "LayerCAM",
    "eigencam": "EigenCAM",
    "scorecam": "ScoreCAM",
    "ablationcam": "AblationCAM",
}
# The paper's twelve networks: an input size, and the cells across its map.
NETWORKS = {
    "alexnet": (96, 5),
    "vgg16": (96, 3),
    "vgg19": (96, 3),
    "nasnet_mobile": (96, 3),
    "mobilenetv2_100": (96, 3),
    "efficientnet_b1": (96, 3),
    "resnet50": (96, 3),
    "inception_v3": (139, 3),
    "densenet121": (96, 3),
    "densenet169": (96, 3),
    "inception_resnet_v2": (139, 3),
    "legacy_xception": (96, 3),
}


class Whole(torch.nn.Module):
    def __init__(self, member):
        super().__init__()
        self.member, self.features = member, torch.nn.Identity()

    def forward(self, inputs):
        return self.member.forward_head(self.features(self.member.forward_features(inputs)))


def from_library(method, member, images, finding):
    whole = Whole(member)
    with getattr(pytorch_grad_cam, LIBRARY[method])(whole, [whole.features]) as explainer:
        return explainer(member.prepare(images).contiguous(), [ClassifierOutputTarget(finding)] * len(images))


def ours(method, member, images, findings):
    maps = make_maps(method, Runner(member, torch.device("cpu"), torch.float32).look(images), findings)
    size = images.shape[1:]
    return rescale(
        torch.tensor(np.array([[cv2.resize(one, size) for one in image] for image in maps.numpy()]))
    ).numpy()


@pytest.mark.parametrize("backbone", NETWORKS)
def test_the_contract_of_each_of_the_papers_networks(backbone, tmp_path):
    size, cells = NETWORKS[backbone]
    member, images = tiny.member(backbone, size=size), tiny.squares(2, size)
    look = Runner(member, torch.device("cpu"), torch.float32).look(images)
    assert look.logits.shape == (2, 2)
    assert member.has_class_map == (backbone not in ("alexnet", "vgg16", "vgg19"))
    maps = make_maps("gradcampp", look, [1])
    assert maps.shape == (2, 1, cells, cells)
    assert maps.amax((2, 3)).flatten().tolist() == pytest.approx([1, 1])
    stretched = rescale(torch.nn.functional.interpolate(maps, size, mode="bilinear"))[:, 0]
    np.testing.assert_allclose(stretched, from_library("gradcampp", member, images, 1), atol=1e-3)

    findings = tuple(
        FindingSpec(name=n, voters=(Voter(),), fusion=PAPER, unfitted_fusion=PAPER) for n in "ab"
    )
    storage.save(
        tmp_path / "e", Manifest(findings=findings, members=(member.spec,), cam="gradcampp"), [member], ()
    )
    (loaded,) = storage.load(tmp_path / "e")[1]
    (tmp_path / "e" / "member-0.safetensors").unlink()  # hundreds of megabytes
    with torch.no_grad():
        torch.testing.assert_close(loaded.eval()(loaded.prepare(images)), look.logits, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("method", LIBRARY)
@pytest.mark.parametrize("settings", [{}, {"stride": 16, "pooling": "pcam"}], ids=["whole", "stride 16"])
def test_each_method_equals_the_library_on_the_whole_network(method, settings):
    member, images = tiny.member(size=96, **settings), tiny.squares(2, 96)
    expected = np.stack([from_library(method, member, images, finding) for finding in (1, 0)], 1)
    assert expected.max() > 0.99
    with torch.inference_mode():  # as in Lightning's loops
        np.testing.assert_allclose(
            ours(method, member.requires_grad_(False), images, [1, 0]), expected, atol=1e-3
        )


def test_cam_is_the_last_layer_applied_at_each_position():
    member, images = tiny.member(size=96), tiny.squares(1, 96)
    look = Runner(member, torch.device("cpu"), torch.float32).look(images)
    with torch.inference_mode():
        expected = rescale(member.network.fc(look.features.permute(0, 2, 3, 1))[..., 1])
    torch.testing.assert_close(make_maps("cam", look, [1])[:, 0], expected, atol=1e-4, rtol=0)


def test_soft_cam_by_hand():
    member = tiny.member(stride=16)
    logits = torch.tensor([[-40.0, -20, -30], [-30, 8, -20], [-20, -30, -40]])
    member.head.class_map = lambda _: logits.expand(1, 2, 3, 3)
    look = Runner(member, torch.device("cpu"), torch.float32).look(tiny.squares(1, 64))
    corner, side = 0.0, (1 - 1 / 8) / (8 - 1 / 8)  # 8 spreads as 1 to the sides and 1/8 to the corners
    expected = torch.tensor([[corner, side, corner], [side, 1, side], [corner, side, corner]])
    torch.testing.assert_close(make_maps("softcam", look, [0])[0, 0], expected, atol=1e-4, rtol=0)


def test_cam_is_undefined_behind_hidden_layers():
    member = tiny.member("mobilenetv3_small_050")
    with pytest.raises(EcamError, match="undefined"):
        ours("cam", member, tiny.squares(1, 64), [0])


def test_a_mirrored_view_gives_the_mirror_image_the_mirrored_map():
    member, images = tiny.member(stride=8, mirror=True), tiny.squares(2, 64)
    np.testing.assert_allclose(
        ours("cam", member, images.flip(2), [0]), ours("cam", member, images, [0])[..., ::-1], atol=1e-4
    )


def test_the_library_leaves_no_hook_and_its_errors_surface():
    member = tiny.member()
    look = Runner(member, torch.device("cpu"), torch.float32).look(tiny.squares(1, 64))
    with torch.autocast("cpu", torch.bfloat16):
        assert make_maps(REFERENCE, look, [0]).dtype is torch.float32
    with pytest.raises(IndexError):
        make_maps(REFERENCE, look, [7])
    assert not any(module._forward_hooks for module in member.modules())
    assert all(parameter.grad is None for parameter in member.parameters())


@pytest.mark.parametrize("level", [0.0, 3.0, -3.0])
def test_a_flat_map_is_all_zero(level):
    nearly_flat = torch.full((1, 4, 4), level) * (1 + 1e-7 * torch.arange(4))
    assert rescale(nearly_flat).unique().tolist() == [0]
