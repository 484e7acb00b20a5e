import pytest
import safetensors.torch
import timm
import torch

from ecam import EcamError
from ecam.members import hardware
from ecam.members.answers import Answer
from ecam.members.backbones import create_backbone, freeze_to_stride
from ecam.members.kinds.fine_tuned import FineTuned
from tests import tiny


def test_nasnet_mobile_has_the_published_size():
    made = tiny.member("nasnet_mobile", findings=1000)
    assert sum(parameter.numel() for parameter in made.parameters()) == 5_289_978


def test_each_member_uses_its_own_normalisation():
    white = torch.full((1, 96, 96), 255, dtype=torch.uint8)
    assert tiny.member("legacy_xception", size=96).prepare(white).unique().tolist() == [1.0]
    assert tiny.member("resnet18", size=96).prepare(white)[0, 0, 0, 0] == pytest.approx((1 - 0.485) / 0.229)


@pytest.mark.parametrize(
    ("backbone", "size", "cells"),
    [("resnet18", 64, 4), ("densenet121", 64, 4), ("mobilenetv2_100", 64, 4), ("legacy_xception", 64, 4)],
)
def test_a_member_that_ends_early_has_a_finer_map_and_no_idle_weights(backbone, size, cells):
    made = tiny.member(backbone, size=size, stride=16, pooling="pcam").train()
    features = made.forward_features(made.prepare(tiny.images(2, size)))
    assert features.shape[2:] == (cells, cells)
    made.forward_head(features).sum().backward()
    assert [name for name, parameter in made.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(("pooling", "logit"), [("average", 0.5), ("top", 2.0), ("pcam", 0.73991)])
def test_pooling_by_hand(pooling, logit):
    head = tiny.member(stride=16, pooling=pooling, top_share=0.25).head
    head.scores = lambda _: torch.tensor([[[[2.0, 0.0], [0.0, 0.0]]]])
    assert head(None).item() == pytest.approx(logit, abs=1e-4)  # pcam: 2 * 0.8808 / (0.8808 + 3 * 0.5)


@pytest.mark.parametrize(
    ("backbone", "size", "message"),
    [
        ("resnet19", 64, "Did you mean resnet18"),
        ("resnet18.nonsense", 64, "Unknown backbone"),
        ("test_vit", 160, "convolutional"),
        ("swin_tiny_patch4_window7_224", 224, "convolutional"),
        ("inception_v3", 40, "cannot take images of 40 pixels"),
    ],
)
def test_unusable_networks_are_refused(backbone, size, message):
    with pytest.raises(EcamError, match=message):
        tiny.member(backbone, size=size)


def test_weights_come_from_a_local_file_or_the_file_is_named(tmp_path):
    source, file = timm.create_model("test_resnet"), tmp_path / "start.safetensors"
    spec = tiny.member(stride=16).spec
    with pytest.raises(EcamError, match=r"does not exist.*start\.safetensors"):
        FineTuned(spec, file)
    safetensors.torch.save_file(source.state_dict(), file)
    assert torch.equal(FineTuned(spec, file).network.bn1.weight, source.bn1.weight)
    assert torch.equal(FineTuned(spec, file).network.layer1[0].conv1.weight, source.layer1[0].conv1.weight)
    with pytest.raises(EcamError, match="does not hold weights for test_efficientnet"):
        FineTuned(tiny.member("test_efficientnet").spec, file)


@pytest.mark.parametrize(
    ("backbone", "early"), [("resnet18", {"conv1", "bn1", "layer1"}), ("nasnet_mobile", {"conv", "stem0"})]
)
def test_freezing_stops_at_the_stride(backbone, early):
    network = create_backbone(backbone, 1)
    freeze_to_stride(network, 4)
    frozen = {name.split(".")[0] for name, one in network.named_parameters() if not one.requires_grad}
    assert frozen == early


def test_a_missing_device_is_named():
    with pytest.raises(EcamError, match="cuda:99"):
        hardware.pick_device("cuda:99")


def test_a_last_layer_with_one_output_starts_small():
    assert tiny.member("mobilenetv2_100", findings=1).last_layer.weight.abs().max() < 0.1


@pytest.mark.parametrize("shape", [(7, 7), (8, 8), (2, 5)])
def test_the_embedding_is_the_features_averaged_on_a_coarse_grid(shape):
    features = torch.rand(2, 3, *shape)
    answer = Answer(None, torch.zeros(2, 1), embedded=features)
    with torch.autocast("cpu", torch.bfloat16):
        embedding = answer.embedding
    torch.testing.assert_close(embedding, torch.nn.functional.adaptive_avg_pool2d(features, 4).flatten(1))
