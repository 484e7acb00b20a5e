import shutil

import pytest

import ecam
from ecam.commands.refit import refit
from ecam.data.loading import load_for_scoring
from ecam.data.phantoms import write_phantoms
from ecam.data.seen import Seen
from ecam.data.settings import DataSettings
from ecam.ensemble.manifest import Manifest
from ecam.fusion.presets import fusion_named
from ecam.fusion.voting import Voter
from tests import tiny


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """Other patients than the fixtures': 22 training, 6 validation and 8 test images."""
    root = tmp_path_factory.mktemp("hospital") / "data"
    write_phantoms(root, count=36, size=64, seed=5)
    return root


def refitted(folder, data, out, **options):
    scores = refit(folder, DataSettings(root=data), out, precision="float32", **options)
    return ecam.Ensemble.load(out, precision="float32"), scores


@pytest.fixture
def eager(finished_run, tmp_path):
    """A trained ensemble that votes for everything, with a further member for a finding that the data lacks."""
    members = [
        *ecam.Ensemble.load(finished_run.ensemble).members,
        tiny.member("test_byobnet", ["mass"], stride=16),
    ]
    manifest = Manifest.unfitted([member.spec for member in members], "softcam", fusion_named("default"))
    lesion = manifest.findings[0].model_copy(
        update={"voters": (Voter(threshold=0), Voter(threshold=0), None)}
    )
    ecam.Ensemble(manifest.model_copy(update={"findings": (lesion, manifest.findings[1])}), members).save(
        tmp_path / "old"
    )
    return tmp_path / "old"


def test_it_mends_a_threshold_and_leaves_the_rest_alone(eager, hospital, tmp_path, capsys):
    before = {file: file.read_bytes() for file in eager.iterdir()}
    new, scores = refitted(eager, hospital, tmp_path / "new")
    old, said = ecam.Ensemble.load(eager), capsys.readouterr().out
    assert "Ran on cpu in" in said
    assert {file: file.read_bytes() for file in eager.iterdir()} == before
    assert new.manifest.findings[1] == old.manifest.findings[1]  # the data lacks it
    assert new.manifest.findings[0].calibrated
    rates = {row: own["specificity"]["value"] for row, own in scores["lesion"]["classification"].items()}
    assert rates["before"] == 0 < rates["ensemble"]  # it voted for everything
    assert "keeps its old fusion: it has 3 boxed images, and needs 10" in said
    catalog = load_for_scoring(DataSettings(root=hospital))
    assert Seen.from_text(new.seen).images(catalog).tolist() == (catalog.images["split"] != "test").tolist()
    assert "refitted | 28 " in " ".join(new.card.split())
    assert len(new.manifest.familiar) == 1
    with pytest.raises(ecam.EcamError, match="exists already"):
        refitted(eager, hospital, tmp_path / "new")


def test_the_operating_point_holds_for_the_ensembles_own_decision(finished_run, hospital, tmp_path):
    once, _ = refitted(finished_run.ensemble, hospital / "train", tmp_path / "once", specificity=1.0)
    twice, _ = refitted(
        tmp_path / "once", hospital / "train", tmp_path / "twice", sensitivity={"Lesion": 1.0}
    )
    for ensemble, label in ((once, "normal"), (twice, "lesion")):
        results = ensemble.explain_many(sorted(hospital.glob(f"train/{label}/*")), accept_unfamiliar=True)
        assert {result["lesion"].present for result in results} == {label == "lesion"}
    with pytest.raises(ecam.EcamError, match="not both"):
        refitted(tmp_path / "once", hospital, tmp_path / "both", sensitivity=0.9, specificity=0.9)


def test_too_few_cases_keep_the_old_fit(finished_run, hospital, tmp_path, capsys):
    new, _ = refitted(finished_run.ensemble, hospital / "val", tmp_path / "new", sensitivity=0.9)
    assert new.manifest.findings == ecam.Ensemble.load(finished_run.ensemble).manifest.findings
    assert "3 positive and 3 negative images, and needs 10 of each" in capsys.readouterr().out


def test_images_that_the_members_trained_on_are_not_fitted_on(finished_run, phantoms, tmp_path):
    new, _ = refitted(finished_run.ensemble, phantoms, tmp_path / "new")
    assert new.manifest.history[-1].images == len(list(phantoms.glob("val/*/*")))
    with pytest.raises(ecam.EcamError, match="No image is left"):
        refitted(
            finished_run.ensemble, shutil.copytree(phantoms / "train", tmp_path / "copy"), tmp_path / "no"
        )


def test_refit_and_combine_start_neither_lightning_nor_hydra():
    modules = "ecam.commands.refit, ecam.study.combining"
    done = tiny.python(
        "-c", f"import sys, {modules}; print({{'hydra', 'pytorch_lightning'}} & set(sys.modules))"
    )
    assert done.stdout.strip() == "set()", done.stderr


def test_a_refit_on_mistakes_alone_keeps_the_old_fit_and_its_scores(finished_run, hospital, tmp_path, capsys):
    old, files = (
        ecam.Ensemble.load(finished_run.ensemble, precision="float32"),
        sorted(hospital.glob("train/*/*")),
    )
    results = old.explain_many(files, accept_unfamiliar=True)
    ranked = sorted(results, key=lambda result: result["lesion"].probability)
    for label, some in (("lesion", ranked[:11]), ("normal", ranked[11:])):
        (tmp_path / "data" / label).mkdir(parents=True)
        for result in some:
            shutil.copy(result.image, tmp_path / "data" / label)
    new, _ = refitted(finished_run.ensemble, tmp_path / "data", tmp_path / "new")
    assert (new.manifest.findings, new.scores) == (old.manifest.findings, old.scores)
    assert "only the ensemble's mistakes" in capsys.readouterr().out


def test_a_refit_keeps_what_boxes_showed_unless_new_boxes_show_better(
    finished_run, hospital, phantoms, tmp_path
):
    (old,) = ecam.Ensemble.load(finished_run.ensemble).manifest.findings
    (boxless,) = refitted(finished_run.ensemble, hospital / "train", tmp_path / "a")[0].manifest.findings
    assert (boxless.fusion, boxless.checks["less_control"]) == (old.fusion, old.checks["less_control"])
    _, scores = refitted(finished_run.ensemble, phantoms, tmp_path / "b")
    before, after = (scores["lesion"]["localisation"][row]["iou"]["value"] for row in ("before", "ensemble"))
    assert after >= before
