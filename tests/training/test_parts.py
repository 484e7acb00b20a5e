from importlib.resources import files

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ecam import EcamError
from ecam.fusion.fuse import PAPER
from ecam.training.augment import Augmenter
from ecam.training.batches import Labelled, MemberImages
from ecam.training.module import MemberModule
from ecam.training.overrides import composed
from ecam.training.recipes import fine_tuned_recipes, frozen_recipe, input_sizes
from ecam.training.rounds import second_recipe
from ecam.training.settings import Settings
from ecam.training.tiles import scores_with_swapped_tiles
from tests import tiny

OPTIONS = [
    f"{'+' * (group.name in ('experiment', 'profile'))}{group.name}={option.name.removesuffix('.yaml')}"
    for group in files("ecam.conf").iterdir()
    if group.is_dir() and not group.name.startswith("_")
    for option in group.iterdir()
]


def settings(*overrides):
    return Settings.of(composed(overrides), overrides)


def recipes_for(*overrides, findings=("finding",), images=None):
    return fine_tuned_recipes(settings(*overrides), findings, images)


@pytest.mark.parametrize("option", sorted(OPTIONS))
def test_every_config_gives_its_members(option):
    frozen = [member.backbone for member in settings(option).members].count("frozen")
    assert len(recipes_for(option)) + frozen == (1 if option.startswith("backbone") else 3)


@pytest.mark.parametrize(
    ("experiment", "members"),
    [
        ("cardiomegaly", [("densenet169", 224), ("densenet121", 224), ("inception_resnet_v2", 299)]),
        ("pneumonia", [("densenet121", 224), ("inception_resnet_v2", 299), ("legacy_xception", 299)]),
        ("covid", [("densenet121", 224), ("inception_resnet_v2", 299), ("legacy_xception", 299)]),
    ],
)
def test_smoke_keeps_the_papers_members_and_downloads_nothing(experiment, members):
    recipes = recipes_for(f"+experiment={experiment}", "method=paper", "+profile=smoke")
    assert [(recipe.spec.backbone, recipe.spec.size) for recipe in recipes] == members
    assert not any(recipe.start for recipe in recipes)


@pytest.mark.parametrize(
    "overrides",
    [
        ["+experiment=ablation"],
        *(["method=paper", f"+experiment={name}"] for name in ("pneumonia", "cardiomegaly")),
    ],
)
def test_the_papers_method_is_unaltered_by_a_profile(overrides):
    chosen = settings("+profile=cpu", *overrides)
    assert (chosen.cam.name, chosen.fusion.unfitted, chosen.fusion.fit) == ("gradcampp", PAPER, [])
    assert {
        (p.spec.stride, p.spec.pooling, p.spec.mirror) for p in fine_tuned_recipes(chosen, ["finding"])
    } == {(None, "average", False)}
    assert (chosen.method.second_round, chosen.method.swap_tiles) == (0, 0)
    assert frozen_recipe(chosen, ["finding"]) is None
    assert "frozen" not in [member.backbone for member in chosen.members]
    assert "mobilenetv2_100" in [recipe.spec.backbone for recipe in fine_tuned_recipes(chosen, ["finding"])]


@pytest.mark.parametrize("experiment", ["pneumonia", "cardiomegaly", "covid"])
def test_the_papers_experiments_use_the_one_recipe_on_a_cpu(experiment):
    own, custom = (settings(f"+experiment={name}", "+profile=cpu") for name in (experiment, "custom"))
    assert own.model_dump(exclude={"name", "data"}) == custom.model_dump(exclude={"name", "data"})


@pytest.mark.parametrize(
    ("overrides", "votes", "downloads"),
    [
        (["+experiment=custom"], True, True),
        (["+experiment=custom", "+profile=smoke"], True, False),
        (["+experiment=pneumonia"], False, True),
        (["+experiment=custom", "members=[resnet50]"], False, True),
        (["+experiment=custom", "frozen.encoder=null"], None, False),
        (["+experiment=pneumonia", "+profile=smoke"], None, False),
        (["+experiment=demo"], True, False),
        (["members=[resnet50]", "+weights.resnet50=local.pt"], None, False),
        (["members=[resnet50]", "+weights.resnet50=local.pt", "+weights.frozen=local.pt"], False, False),
    ],
)
def test_the_encoder_votes_only_as_a_member_and_is_never_a_runs_only_download(overrides, votes, downloads):
    recipe = frozen_recipe(settings(*overrides), ["finding"])
    assert (recipe and recipe.votes) == votes
    assert isinstance(recipe and recipe.start, str) == downloads


@pytest.mark.parametrize(
    ("finding", "mirrored"), [("effusion", True), ("Left_Effusion", False), ("bright", True)]
)
def test_a_finding_with_a_side_is_never_mirrored(finding, mirrored):
    recipe = recipes_for("method.mirror=true", "training.augment.mirror=true", findings=["mass", finding])[0]
    assert (recipe.spec.mirror, recipe.training.augment.mirror) == (mirrored, mirrored)


@pytest.mark.parametrize(("images", "count"), [(499, 1), (500, 2)])
def test_a_member_waits_for_enough_images(images, count):
    assert len(recipes_for("members=[resnet18,{backbone:resnet50,least_images:500}]", images=images)) == count


@pytest.mark.parametrize(("images", "names"), [(199, ["resnet18"]), (200, ["resnet18", "convnext_tiny"])])
def test_the_amount_of_data_decides_the_default_members(images, names):
    assert [recipe.spec.name for recipe in recipes_for("+experiment=custom", images=images)] == names


@pytest.mark.parametrize(
    ("overrides", "rates"),
    [
        ([], [5e-4, 3e-4]),
        (["training.learning_rate=1e-5"], [1e-5, 1e-5]),
        (
            ["training.learning_rate=1e-5", "members=[resnet18,{backbone:resnet34,learning_rate:0.1}]"],
            [1e-5, 0.1],
        ),
    ],
)
def test_the_commands_learning_rate_overrules_a_default_members_own(overrides, rates):
    assert [one.training.learning_rate for one in recipes_for("+experiment=custom", *overrides)] == rates


@pytest.mark.parametrize(
    ("override", "sizes"),
    [
        ("+regions.mass=chest", [224, 280]),
        ("frozen.size=336", [224, 336]),
        ("frozen.encoder=vit_small_patch16_224", [224]),
        ("frozen.encoder=resnet18", [224]),
        ("frozen.encoder=null", [224]),
    ],
)
def test_the_encoder_gets_a_size_that_fits_its_patches(override, sizes):
    assert input_sizes(settings("+experiment=custom", override)) == sizes


def test_an_operating_point_is_set_for_all_findings_or_by_name():
    chosen = settings("specificity=0.95", "+sensitivity.mass=0.9")
    assert (chosen.specificity, chosen.sensitivity) == (0.95, {"mass": 0.9})


@pytest.mark.parametrize(
    ("override", "shares"),
    [
        ("method=default", [0.5, 0.5]),
        ("method.swap_tiles=0.2", [0.2, 0.2]),
        ("method.second_swap_tiles=0.3", [0.5, 0.3]),
    ],
)
def test_the_second_round_swaps_tiles_like_the_first_unless_it_has_its_own_share(override, shares):
    first = recipes_for(override)[0]
    assert [recipe.method.swap_tiles for recipe in (first, second_recipe(first))] == shares


@given(st.text("aö ()[]{},=$\\'\"#:*1", min_size=1, max_size=12))
def test_any_path_survives_hydra(name):
    assert composed([f"data.root=/{name}"]).data.root == f"/{name}"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epochs=0", "training.epochs"),
        ("fusion.rule=best", "choose from mean"),
        ("cam.name=shap", "Unknown map method"),
        ("+weights.vgg16=x.pt", "names no member"),
        ("members=[]", "members"),
        ("size=0", "size"),
        ("members=[{backbone:resnet18,size:0}]", "members.0.size"),
        ("+regions.mass=liver", "regions.mass"),
        ("sensitivity=90", "sensitivity"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(EcamError, match=message):
        recipes_for(override)


@pytest.mark.parametrize("workers", [0, 2])
def test_augmentation_varies_by_image_and_epoch_and_repeats_for_a_seed(phantoms, workers):
    same = Labelled([next(phantoms.glob("train/*/*"))] * 4, np.ones((4, 1), np.float32))
    keys = [(epoch, place) for epoch in range(2) for place in range(4)]

    def drawn(seed, workers):
        squares = MemberImages(same, 32, Augmenter(settings().training.augment), seed)
        loader = torch.utils.data.DataLoader(squares, sampler=keys, num_workers=workers)
        return [square.numpy().tobytes() for _, square, _ in loader]

    assert len({*drawn(0, workers), *drawn(1, 0)}) == 16
    assert drawn(0, workers) == drawn(0, 0)


def test_the_loss_balances_classes_and_leaves_unknown_labels_out():
    labels = np.array([[1], [0], [0], [0], [np.nan]], np.float32)
    module = MemberModule(tiny.member(findings=1), recipes_for()[0], Labelled([], labels), 0)
    logits = torch.zeros(5, 1, requires_grad=True)
    module.loss(logits, torch.tensor(labels)).backward()
    assert (logits.grad.flatten() * 8).tolist() == [-3, 1, 1, 1, 0]


def test_swapped_tiles_return_their_scores_to_their_own_images():
    member, squares, seen = tiny.member(stride=16, pooling="pcam"), tiny.images(5, 64), []

    def local_features(inputs):
        seen.append(inputs)
        return torch.nn.functional.avg_pool2d(inputs[:, :1], 16).expand(
            -1, member.head.score.in_channels, -1, -1
        )

    member.forward_features = local_features
    swapped = member.head.pool(scores_with_swapped_tiles(member, member.head, squares))
    torch.testing.assert_close(swapped, member(member.prepare(squares)))
    assert (seen[0] != seen[1]).float().mean() > 0.5


def test_names_in_a_list_stay_text():
    chosen = settings("data.findings=[Ödem, mass (left)]", "data.columns.findings=[007]")
    assert (chosen.data.findings, chosen.data.columns.findings) == (["ödem", "mass (left)"], ["007"])


def test_a_cut_that_the_user_sets_is_not_fitted_away():
    assert "cut" not in Settings.of(composed(["fusion.cut=0.4"]), ["fusion.cut=0.4"]).fusion.fit


def test_each_job_of_a_sweep_takes_only_its_own_weights_file():
    starts = [recipes_for(f"backbone={name}", "+weights.vgg16=v.pt")[0].start for name in ("vgg16", "vgg19")]
    assert [str(start) for start in starts] == ["v.pt", "True"]
