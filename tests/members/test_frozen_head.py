import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from ecam import EcamError
from ecam.fusion.presets import fusion_named
from ecam.members import kinds
from ecam.members.anatomy import Focus, field_of
from ecam.members.contract import Inputs, MemberSpec
from ecam.members.encoders import Encoder, EncoderSpec, describe_encoder
from ecam.members.heads import MapHead
from ecam.members.kinds.frozen_head import FrozenHead, FrozenHeadSpec
from tests import tiny


def spec_of(name, size=64, blocks=None):
    return EncoderSpec(kind="any", name="any", findings=["a"], **describe_encoder(name, size, blocks))


def test_the_default_encoder_gives_blocks_4_6_and_8():
    assert describe_encoder("vit_small_patch14_dinov2.lvd142m", 224, None)["blocks"] == [4, 6, 8]


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "swin_tiny_patch4_window7_224"])
def test_a_timm_network_gives_one_grid_of_features(name):
    encoder = Encoder(spec_of(name, 128))
    assert encoder(torch.zeros(2, 3, 128, 128)).shape == (
        2,
        sum(encoder.widths),
        encoder.cells,
        encoder.cells,
    )


def test_a_weights_file_of_another_image_size_is_loaded(tmp_path):
    network = timm.create_model("test_vit")
    safetensors.torch.save_file(network.state_dict(), tmp_path / "vit.safetensors")
    encoder = Encoder(spec_of("test_vit"), tmp_path / "vit.safetensors")
    assert torch.equal(encoder.network.blocks[0].attn.qkv.weight, network.blocks[0].attn.qkv.weight)


def test_a_wrong_encoder_is_named(tmp_path):
    with pytest.raises(EcamError, match="multiple of its patch size"):
        Encoder(spec_of("test_vit", 72))
    with pytest.raises(EcamError, match="no block 40"):
        spec_of("test_vit", blocks=[40])
    with pytest.raises(EcamError, match=r"absent\.pt"):
        Encoder(spec_of("test_vit"), tmp_path / "absent.pt")


def test_a_hugging_face_encoder_is_stored_whole_and_without_its_path(tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "patch_size": 8}
    original = transformers.Dinov2Model(transformers.Dinov2Config(**shape)).eval()
    original.save_pretrained(tmp_path / "tiny")
    (tmp_path / "tiny/preprocessor_config.json").write_text(
        '{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}'
    )
    described = describe_encoder(str(tmp_path / "tiny"), 64, None)
    member = FrozenHead(FrozenHeadSpec(name="frozen", findings=["a"], **described), str(tmp_path / "tiny"))
    images = tiny.images(2, 64)
    patches = original(member.prepare(images), output_hidden_states=True).hidden_states[4][:, 1:]
    ours = member.encoder(member.prepare(images))[:, -16:].flatten(2).mT
    torch.testing.assert_close(ours, torch.nn.functional.layer_norm(patches, [16]))

    spec, weights = member.stored()
    assert str(tmp_path) not in spec.model_dump_json()
    again = kinds.restored(MemberSpec.model_validate_json(spec.model_dump_json()), weights, trust_code=False)
    np.testing.assert_array_equal(tiny.output(again, images).logits, tiny.output(member, images).logits)


def test_members_share_a_pass_only_if_their_encoders_are_equal():
    batch = Inputs({64: tiny.images(2, 64).numpy()})
    for member in (tiny.frozen_member(), tiny.frozen_member(["c"])):
        member.runner("cpu", "float32")(batch)
    assert len(batch.shared) == 1
    tiny.frozen_member(seed=1).runner("cpu", "float32")(batch)
    assert len(batch.shared) == 2


@pytest.mark.parametrize("pooling", ["pcam", "average", "top"])
def test_a_mark_outside_the_region_moves_neither_logit_nor_map(pooling):
    head = MapHead(1, 1, [Focus(region="right_lung")], pooling, 0.25)
    scores = torch.full((1, 5, 4, 4), -20.0)
    scores[0, 0], scores[0, 1, :, :2] = 1, 20  # the finding everywhere, and the right lung
    marked = scores.clone()
    marked[0, 0, 0, 3] = 6
    assert head.pool(marked).item() == pytest.approx(head.pool(scores).item(), abs=0.01)
    assert head.evidence(marked)[0, 0, 0, 3] < 0.01 < head.evidence(marked)[0, 0, 0, 0]


@pytest.mark.parametrize(("form", "kept"), [("shape", 6), ("texture", 1)])
def test_a_shapes_map_fills_its_organ_from_one_border(form, kept):
    head = MapHead(1, 1, [Focus(region="heart", form=form)], "pcam", 1)
    scores = torch.full((1, 5, 4, 4), -20.0)
    scores[0, 0], scores[0, 3, 2:, 1:] = -1, 20  # little evidence anywhere, and the heart
    scores[0, 0, 3, 3] = 6
    heat = head.soft_cam(scores)
    assert (heat > 0.4 * heat.max()).sum() == kept


@pytest.mark.parametrize(("form", "kept"), [("texture", 16), ("spot", 1)])
def test_a_widespread_texture_is_not_shrunk_to_its_densest_part(form, kept):
    head = MapHead(1, 1, [Focus(region="anywhere", form=form)], "pcam", 1)
    scores = torch.full((1, 5, 4, 4), 2.5)  # sure of the disease everywhere
    scores[0, 0, 3, 3] = 9
    heat = head.soft_cam(scores)
    assert heat.argmax() == 15
    assert (heat > fusion_named("default").cut * heat.max()).sum() == kept


@pytest.mark.parametrize("top", [0, 6])
def test_the_upper_lungs_start_at_each_chests_own_apex(top):
    fields = torch.zeros(1, 4, 16, 4)
    fields[0, 0, top : top + 10, 0] = fields[0, 1, top : top + 10, 3] = 1
    upper = field_of(fields, "upper_lungs")[0]
    assert upper[top].tolist() == pytest.approx([0.95**6, 0, 0, 0.95**6], abs=1e-4)
    assert upper[top + 5 :].max() < 0.01
    assert not field_of(torch.zeros_like(fields), "upper_lungs").any()
