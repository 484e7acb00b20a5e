import copy
import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pydicom
import pytest
import timm
import torch
import torchvision
import yaml
from PIL import Image
from pytorch_grad_cam import GradCAMPlusPlus
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn

import ecam
from ecam.cli import main
from tests import tiny

SIZE, COLOUR = 64, {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
GREY = {"mean": (0.5,), "std": (0.25,)}
PIXELS = tiny.images(1, SIZE)[0].numpy()
SOURCE = """
from torch import nn

def make():
    layers = [nn.Conv2d(1, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 8, 3, 2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
"""


def plain():
    names = {}
    exec(SOURCE, names)
    return names["make"]()


def chexnet():
    network = torchvision.models.densenet121()
    network.classifier = nn.Sequential(nn.Dropout(), nn.Linear(1024, 3), nn.Sigmoid())
    return network


def grey_resnet():
    network = torchvision.models.resnet18()
    network.conv1, network.fc = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.Linear(512, 3)
    return network


def torchvision_vit():
    network = torchvision.models.VisionTransformer(SIZE, 16, 2, 2, 32, 64, num_classes=3)
    nn.init.normal_(network.heads.head.weight)
    return network


def huggingface(kind, **shape):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{kind}Config")(
        num_labels=3, image_size=SIZE, initializer_range=0.2, **shape
    )
    config._name_or_path = "/home/quimby/model"
    return getattr(transformers, f"{kind}ForImageClassification")(config)


SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
# How to make it, the end of its default layer's name, and the settings that differ from the usual.
NETWORKS = {
    "timm convolutional": (
        lambda: timm.create_model("test_resnet", num_classes=3, in_chans=1),
        "layer4",
        GREY,
    ),
    "timm ViT": (lambda: timm.create_model("test_vit", num_classes=3, img_size=SIZE), "blocks.5.norm1", {}),
    "timm Swin": (
        lambda: timm.create_model("swin_tiny_patch4_window7_224", num_classes=3, img_size=SIZE),
        "norm",
        {},
    ),
    "torchvision, new head": (chexnet, "features", {"activation": "none"}),
    "torchvision, grey": (grey_resnet, "layer4", GREY | {"activation": "softmax"}),
    "torchvision Swin": (lambda: torchvision.models.swin_t(num_classes=3), "permute", {}),
    "torchvision ViT": (torchvision_vit, "encoder_layer_1.ln_1", {}),
    "Hugging Face ViT": (lambda: huggingface("ViT", intermediate_size=64, **SMALL), "1.layernorm_before", {}),
    "Hugging Face Swin": (
        lambda: huggingface("Swin", embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=4),
        "swin.layernorm",
        {},
    ),
    "Hugging Face ResNet": (
        lambda: huggingface("ResNet", hidden_sizes=[8, 16], depths=[1, 1]),
        "stages.1",
        {},
    ),
    "plain": (plain, "3", GREY),
}
WITHOUT_A_NAME = ("torchvision ViT", "plain")  # the first is of a size that torchvision does not name


class Logits(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, inputs):
        outputs = self.network(inputs)
        return getattr(outputs, "logits", outputs)


def as_grid(output):
    if output.ndim == 3:
        side = math.isqrt(output.shape[1])
        output = output[:, -side * side :].unflatten(1, (side, side))
    return output.permute(0, 3, 1, 2) if output.shape[1] == output.shape[2] else output


def model(network=None, findings=("edema", None, "mass"), **settings):
    return ecam.Model(
        network or plain(), list(findings), size=SIZE, **(COLOUR if network else GREY) | settings
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_keeps_its_probability_and_its_map_and_is_stored_by_name(name, tmp_path):
    make, layer, settings = NETWORKS[name]
    torch.manual_seed(1)
    network, settings = make(), COLOUR | settings
    weights = copy.deepcopy(network.state_dict())
    member = model(network, **settings)
    ensemble = ecam.Ensemble.from_models([member], device="cpu")
    result = ensemble.explain(PIXELS, ["edema", "mass"])
    assert member.layer.endswith(layer)
    assert network.training
    assert all(torch.equal(weights[key], value) for key, value in network.state_dict().items())
    assert all(one.requires_grad and one.grad is None for one in network.parameters())
    assert not any(one._forward_hooks for one in network.modules())

    mean, std = (torch.tensor(settings[key]).view(1, -1, 1, 1) for key in ("mean", "std"))
    inputs, wrapped = (torch.tensor(PIXELS) / 255 - mean) / std, Logits(network).eval()
    activation = {"softmax": nn.Softmax(1), "none": nn.Identity()}.get(
        settings.get("activation"), nn.Sigmoid()
    )
    own = activation(wrapped(inputs))[0].tolist()
    with GradCAMPlusPlus(wrapped, [network.get_submodule(member.layer)], as_grid) as library:
        for finding, output in zip(result.findings, (0, 2), strict=True):
            assert finding.probability == pytest.approx(own[output], abs=1e-4)
            assert finding.present == (own[output] >= 0.5)
            np.testing.assert_allclose(
                finding.member_maps, library(inputs, [ClassifierOutputTarget(output)]), atol=0.01
            )
    assert max(finding.fused_map.max() for finding in result.findings) > 0.99

    if name in WITHOUT_A_NAME:
        return
    ensemble.save(tmp_path)
    assert "quimby" not in (tmp_path / "ensemble.json").read_text()
    assert (
        ecam.Ensemble.load(tmp_path, device="cpu").explain(PIXELS, ["edema", "mass"]).to_dict()
        == result.to_dict()
    )


def test_members_differ_in_size_and_findings_and_a_finding_is_the_mean_of_those_that_know_it(
    phantoms, tmp_path
):
    torch.manual_seed(0)
    first = model(timm.create_model("test_resnet", num_classes=3), ["lesion", None, "Pleural_Thickening"])
    grey = timm.create_model("test_byobnet", num_classes=1, in_chans=1)
    second = ecam.Model(grey, ["pleural thickening"], size=96, cam="layercam", **GREY)
    ensemble = ecam.Ensemble.from_models([first, second, first])
    lesion, thickening = ensemble.explain(PIXELS, ensemble.findings).findings
    assert [one.name for one in lesion.members] == ["test_resnet-1", "test_resnet-2"]
    assert (len(lesion.member_maps), len(thickening.member_maps), thickening.calibrated) == (2, 3, False)
    alone = [
        ecam.Ensemble.from_models([one]).explain(PIXELS)["pleural thickening"]
        for one in (first, second, first)
    ]
    assert thickening.probability == pytest.approx(np.mean([one.probability for one in alone]), abs=1e-4)

    ensemble.save(tmp_path / "ensemble")
    assert (
        main(
            [
                "evaluate",
                str(tmp_path / "ensemble"),
                str(phantoms),
                "--out",
                str(tmp_path / "out"),
                "--sanity",
            ]
        )
        == 0
    )
    rows = json.loads((tmp_path / "out" / "metrics.json").read_text())["findings"]["lesion"]["localisation"]
    assert set(rows) == {"ensemble", "test_resnet-1", "test_resnet-2", "paper_rule", "control"}


@pytest.mark.parametrize("cam", ["scorecam", "ablationcam", "eigencam"])
def test_other_map_methods_work_at_an_inner_layer(cam):
    torch.manual_seed(1)
    ensemble = ecam.Ensemble.from_models([model(layer="1")], cam=cam)
    assert max(one.fused_map.max() for one in ensemble.explain(PIXELS, ensemble.findings).findings) > 0.99


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model(layer="6"), "gives no map.*would.*: 0, 1, 2, 3"),
        (lambda: model(layer="stage4"), "gives no map.*would"),
        (
            lambda: model(timm.create_model("test_vit", num_classes=3, img_size=SIZE), layer="norm"),
            r"blocks\.5\.norm1",
        ),
        (lambda: model(findings=["edema"]), "gives 3 outputs for an image, but 1 are named"),
        (lambda: model(findings=["a", "A", None]), "one name"),
        (lambda: model(**COLOUR), "cannot take an input of 3 x 64 x 64"),
        (lambda: model(std=(1, 1)), "one value for each"),
        (lambda: model(plain().append(nn.Sigmoid()), **GREY), 'activation="none"'),
        (lambda: model(activation="relu"), "activation"),
        (lambda: model("resnet18"), "torch.nn.Module"),
        (lambda: ecam.Ensemble.from_models([plain()]), "list of one or more ecam.Model"),
        (lambda: ecam.Ensemble.from_models([model()], cam="cam"), "undefined"),
        (lambda: ecam.Ensemble.from_models([model()], fusion="best"), "Unknown fusion"),
        (lambda: ecam.Ensemble.from_models([model()]).explain(PIXELS, 3), "no finding 3"),
        (lambda: ecam.Ensemble.load(None), "string or a Path"),
        (lambda: ecam.to_frame([1]), "results of explain"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ecam.EcamError, match=message):
        make()


def test_another_module_needs_a_builder_and_loads_only_with_trust(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_networks.py").write_text(SOURCE)
    with pytest.raises(ecam.EcamError, match=r"cannot be saved.*builder="):
        ecam.Ensemble.from_models([model()]).save("nameless")
    assert not (tmp_path / "nameless").exists()
    ensemble = ecam.Ensemble.from_models([model(builder="my_networks:make")])
    ensemble.save("built")
    del sys.modules["my_networks"]
    with pytest.raises(ecam.EcamError, match=r"my_networks:make.*trust_code=True"):
        ecam.Ensemble.load("built")
    assert main(["inspect", "built"]) == 0
    assert "my_networks" not in sys.modules
    assert (
        ecam.Ensemble.load("built", trust_code=True).explain(PIXELS).to_dict()
        == ensemble.explain(PIXELS).to_dict()
    )


def test_what_a_builders_module_writes_is_flushed_when_the_command_ends(phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = "\nLOG = open('log.txt', 'w')\nLOG.write('imported')\n"
    (tmp_path / "logging_networks.py").write_text(SOURCE + log)
    ecam.Ensemble.from_models([model(builder="logging_networks:make")]).save("built")
    (tmp_path / "log.txt").unlink()
    image = next(phantoms.glob("test/lesion/*"))
    done = tiny.python("-m", "ecam", "predict", "built", image, "--out=out", "--trust-code")
    assert (tmp_path / "log.txt").read_text() == "imported", done.stderr


@pytest.mark.parametrize(
    "change",
    [
        {"options": {"checkpoint_path": "x.pt"}},
        {"name": "os:getcwd"},
        {"replaced": {"fc": {"type": "Module"}}},
    ],
)
def test_a_manifest_cannot_name_a_file_or_code_to_a_library(tmp_path, change):
    ecam.Ensemble.from_models([model(timm.create_model("test_resnet", num_classes=3))]).save(tmp_path)
    content = json.loads((tmp_path / "ensemble.json").read_text())
    content["members"][0]["origin"] |= change
    (tmp_path / "ensemble.json").write_text(json.dumps(content))
    with pytest.raises(ecam.EcamError, match=r"wrong at members\.0\.origin"):
        ecam.Ensemble.load(tmp_path)


def test_assemble_builds_from_files_what_from_models_builds(tmp_path, capsys):
    networks = [grey_resnet(), timm.create_model("test_vit", num_classes=3, img_size=SIZE), plain()]
    networks.append(huggingface("ViT", intermediate_size=64, **SMALL))
    torch.save(
        {"state_dict": {f"model.{key}": one for key, one in networks[0].state_dict().items()}},
        tmp_path / "0.pt",
    )
    for place in (1, 2):
        torch.save({"epoch": 3, "model_state_dict": networks[place].state_dict()}, tmp_path / f"{place}.pt")
    networks[3].save_pretrained(tmp_path / "vit")
    (tmp_path / "assembled_networks.py").write_text(SOURCE)
    sources = [
        {"torchvision": "resnet18", "weights": "0.pt"},
        {"timm": "test_vit", "weights": "1.pt"},
        {"builder": "assembled_networks:make", "weights": "2.pt"},
        {"huggingface": "vit"},
    ]
    inputs = [GREY, COLOUR, GREY, COLOUR]
    entries = [
        {"findings": ["edema", None, "mass"], "size": SIZE} | a | b
        for a, b in zip(sources, inputs, strict=True)
    ]

    def assembled(entries, *options):
        (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": entries}))
        return main(["assemble", str(tmp_path / "models.yaml"), "--out", str(tmp_path / "out"), *options])

    assert assembled(entries[2:]) == assembled([entries[1] | {"findings": ["edema"]}]) == 2
    errors = capsys.readouterr().err
    assert "--trust-code" in errors
    assert "1.pt does not fit the network" in errors
    assert assembled(entries, "--trust-code") == 0
    expected = ecam.Ensemble.from_models(
        [model(one, **own) for one, own in zip(networks, inputs, strict=True)]
    )
    ours, theirs = (
        one.explain(PIXELS, "mass")["mass"]
        for one in (ecam.Ensemble.load(tmp_path / "out", trust_code=True), expected)
    )
    assert (ours.probability, ours.boxes) == (theirs.probability, theirs.boxes)


def test_every_form_of_an_image_gives_the_files_result_and_a_table(phantoms, tmp_path):
    ensemble, file = tiny.ensemble(), next(phantoms.glob("test/lesion/*"))
    tiny.write_dicom(tmp_path / "a.dcm", file)
    forms = [
        file,
        ecam.read_image(file),
        np.array(Image.open(file)),
        Image.open(file),
        pydicom.dcmread(tmp_path / "a.dcm"),
    ]
    expected = ensemble.explain(file)["lesion"]
    results = ensemble.explain_many([*forms, tmp_path / "absent.png"])
    for result in results[:-1]:
        assert result["lesion"].probability == pytest.approx(expected.probability, abs=2e-5)
    assert results[0]._repr_png_().startswith(b"\x89PNG")
    frame = ecam.to_frame(results)
    assert frame["finding"].tolist()[:-1] == ["lesion", "pleural effusion"] * len(forms)
    assert frame["error"].dropna().tolist() == ["the file does not exist"]
    assert frame["probability"].dtype == float


class Wrapper(nn.Module):
    """It keeps its features on itself, and `finish` makes its answer from those and the logits."""

    def __init__(self, finish=lambda features, logits: logits):
        super().__init__()
        self.body, self.head, self.finish = plain()[:4], plain()[4:], finish

    def forward(self, inputs):
        self.kept = self.body(inputs)
        time.sleep(0.002)
        return self.finish(self.kept, self.head(self.kept))


def test_a_network_that_keeps_its_features_never_mixes_up_patients():
    network = Wrapper(lambda features, logits: (features, logits * 50))
    network(torch.zeros(1, 1, SIZE, SIZE))
    with torch.inference_mode():
        ensemble = ecam.Ensemble.from_models([model(network, ["edema", "", ""], **GREY)])
    images = list(tiny.images(12, SIZE).numpy())
    with ThreadPoolExecutor(4) as pool:
        together = [result["edema"].probability for result in pool.map(ensemble.explain, images)]
    assert together == [ensemble.explain(image)["edema"].probability for image in images]
    assert len(set(together)) > 6


def test_probabilities_are_noticed_behind_further_steps_and_a_certain_one_still_gets_a_box():
    with pytest.raises(ecam.EcamError, match='activation="none"'):
        model(Wrapper(lambda _, logits: 1 - (1 - logits.sigmoid()) / 2), **GREY)
    torch.manual_seed(1)
    certain = model(Wrapper(lambda _, logits: (logits + 40).sigmoid()), activation="none", **GREY)
    assert any(finding.boxes for finding in ecam.Ensemble.from_models([certain]).explain(PIXELS).findings)


def test_inception_is_not_assembled_on_a_guess(tmp_path, capsys):
    entry = {"torchvision": "inception_v3", "weights": "a.pt", "findings": ["a"], "size": 299} | COLOUR
    (tmp_path / "models.yaml").write_text(yaml.safe_dump({"models": [entry]}))
    assert main(["assemble", str(tmp_path / "models.yaml"), "--out", str(tmp_path / "out")]) == 2
    assert "transform_input" in capsys.readouterr().err
