import errno
import json
import shutil
import signal

import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ecam import EcamError, Ensemble
from ecam.cli import main
from ecam.data.phantoms import write_phantoms
from ecam.training.overrides import composed
from ecam.training.run import train
from ecam.training.run_folder import RunFolder
from ecam.training.settings import Settings
from ecam.training.trainers import make_trainer, precision_to_answer_in
from tests import tiny


def weights(run):
    return [file.read_bytes() for file in sorted(run.ensemble.glob("*.safetensors"))]


def test_a_run_holds_its_scores_split_config_and_logs(finished_run):
    scores = finished_run.scores()["findings"]["lesion"]
    assert {"ensemble", "ensemble_unfitted", "test_resnet", "paper_rule", "control"} <= set(
        scores["localisation"]
    )
    assert scores["fusion"]["fitted_on"] > 0
    assert set(pd.read_csv(finished_run.path / "split.csv")["split"]) == {"train", "val", "test"}
    assert finished_run.settings().size == 64
    assert (finished_run.path / "report.html").exists()
    events = EventAccumulator(str(finished_run.path)).Reload()
    for method in ("ensemble", "paper_rule", "control"):
        logged = events.Scalars(f"lesion: iou/{method}")[0].value
        assert logged == pytest.approx(scores["localisation"][method]["iou"]["value"])
    assert {"lesion: confusion matrix", "lesion: gallery/1"} <= set(events.Tags()["images"])
    assert events.PluginTagToContent("hparams")
    assert len(EventAccumulator(str(finished_run.member("test_resnet"))).Reload().Scalars("val/auroc")) == 2


def test_the_second_round_goes_on_from_the_first_and_can_be_left_out(finished_run, phantoms, tmp_path):
    one_round = tiny.trained(phantoms, tmp_path, "method.second_round=0")
    assert [run.scores()["training"]["test_resnet"]["epochs"] for run in (one_round, finished_run)] == [2, 3]
    first, second = (Ensemble.load(run.ensemble).members for run in (one_round, finished_run))
    for one, other, record in zip(first, second, finished_run.scores()["training"].values(), strict=True):
        went_on = record["best_epoch"] == 3
        assert (other.head.norm.num_batches_tracked > one.head.norm.num_batches_tracked) == went_on
        assert torch.equal(one.head.score.weight, other.head.score.weight) != went_on
    assert not list(finished_run.path.glob("members/**/*.safetensors"))


def test_training_cannot_see_a_box_and_one_seed_gives_one_result(finished_run, phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "archive (1), Röntgen=2")
    boxes = pd.read_csv(data / "boxes.csv")
    on_training = [file.relative_to(data).as_posix() for file in data.glob("train/lesion/*")]
    wrong = pd.DataFrame({"image": [*boxes["image"], *on_training], "finding": "lesion"})
    wrong.assign(x=1, y=2, width=9, height=9).to_csv(data / "boxes.csv", index=False)
    assert weights(tiny.trained(data, tmp_path / "run")) == weights(finished_run)


def test_test_boxes_and_labels_change_nothing_that_is_fitted(finished_run, phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    boxes = pd.read_csv(data / "boxes.csv")
    boxes.loc[boxes["image"].str.startswith("test"), ["x", "y"]] = 1
    boxes.to_csv(data / "boxes.csv", index=False)
    for file in sorted(data.glob("test/normal/*"))[1:]:
        file.rename(data / "test" / "lesion" / f"was-{file.name}")
    manifests = [
        (run.ensemble / "ensemble.json").read_text()
        for run in (tiny.trained(data, tmp_path / "run"), finished_run)
    ]
    assert manifests[0] == manifests[1]


@pytest.mark.parametrize("stage", [".", "second-round"])
def test_a_killed_run_keeps_finished_members_and_ends_as_if_never_killed(phantoms, tmp_path, stage):
    run, longer = RunFolder(tmp_path / "killed"), ["training.epochs=4", "method.second_round=1"]
    checkpoint = run.member("test_efficientnet") / stage / "checkpoints" / "last.ckpt"
    tiny.kill_when(
        checkpoint.exists,
        "-m",
        "ecam.train",
        f"data.root={phantoms}",
        f"output_dir={run.path}",
        *tiny.QUICK,
        *longer,
    )
    assert not run.ensemble.exists()
    epochs_done = torch.load(checkpoint, weights_only=True)["epoch"] + 1
    first = (run.member("test_resnet") / stage / "training.json").stat().st_mtime_ns
    with pytest.raises(EcamError, match=r"other settings \(seed\)"):
        tiny.trained(phantoms, run.path, *longer, "seed=1")
    run = RunFolder(run.path.rename(tmp_path / "renamed"))
    logs = set((run.member("test_efficientnet") / stage).glob("events*"))
    tiny.trained(phantoms, run.path, *longer)
    (resumed,) = set((run.member("test_efficientnet") / stage).glob("events*")) - logs
    assert len(EventAccumulator(str(resumed)).Reload().Scalars("val/auroc")) == 4 - epochs_done
    assert (run.member("test_resnet") / stage / "training.json").stat().st_mtime_ns == first
    assert weights(run) == weights(tiny.trained(phantoms, tmp_path / "whole", *longer))


def test_a_run_on_dicom_files_splits_by_patient_and_names_nobody(phantoms, tmp_path, capfd):
    for place, file in enumerate(sorted(phantoms.glob("*/*/*.png"))):
        (tmp_path / "data" / file.parent.name).mkdir(parents=True, exist_ok=True)
        tiny.write_dicom(tmp_path / "data" / file.parent.name / f"{place}.dcm", file, patient=str(place // 2))
    run = tiny.trained(tmp_path / "data", tmp_path / "run", "training.epochs=1", "members=[test_resnet]")
    split = pd.read_csv(run.path / "split.csv")
    assert split.groupby("patient")["split"].agg(["nunique", "size"]).drop_duplicates().values.tolist() == [
        [1, 2]
    ]
    assert "localisation" not in run.scores()["findings"]["lesion"]
    written = [file.read_bytes() for file in run.path.rglob("*") if file.is_file()]
    everything = b"".join([*written, "".join(capfd.readouterr()).encode()])
    assert b"Training on cpu in" in everything
    assert [secret for secret in tiny.SECRETS if secret.encode() in everything] == []


def test_a_terminated_run_does_not_report_success(phantoms, tmp_path):
    started = (tmp_path / "members" / "test_resnet" / "checkpoints" / "last.ckpt").exists
    arguments = [
        f"data.root={phantoms}",
        f"output_dir={tmp_path}",
        *tiny.QUICK,
        "training.epochs=99",
        "training.patience=99",
    ]
    assert tiny.kill_when(started, "-m", "ecam.train", *arguments, how=signal.SIGTERM) == 143


def test_no_run_overwrites_another(finished_run, phantoms, tmp_path, monkeypatch):
    written = finished_run.metrics.stat().st_mtime_ns
    tiny.trained(phantoms, finished_run.path)
    assert finished_run.metrics.stat().st_mtime_ns == written
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(EcamError, match="not empty"):
        tiny.trained(phantoms, tmp_path)
    monkeypatch.chdir(tmp_path)
    assert len({RunFolder.new("a").path for _ in range(3)}) == 3


def test_a_nan_loss_stops_the_run_and_changed_data_cannot_resume_it(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    with pytest.raises(EcamError, match=r"loss of test_resnet is NaN.*learning_rate"):
        tiny.trained(data, tmp_path / "run", "training.learning_rate=1e30")
    assert not (tmp_path / "run" / "ensemble").exists()
    next(data.glob("train/normal/*")).unlink()
    with pytest.raises(EcamError, match="have changed"):
        tiny.trained(data, tmp_path / "run", "training.learning_rate=1e30")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("members=[test_resnet,resnet19]", "Unknown backbone"),
        ("data.findings=[mass]", "mass"),
        ("+weights.test_efficientnet=/no/such.pt", "such.pt"),
        ("+trainer.speed=9", "speed"),
        ("trainer.devices=0", "1 or more"),
        ("trainer.num_nodes=2", "launcher"),
    ],
)
def test_mistakes_stop_a_run_before_it_starts(phantoms, tmp_path, override, message):
    with pytest.raises(EcamError, match=message):
        tiny.trained(phantoms, tmp_path / "run", override)
    assert list(tmp_path.iterdir()) == []


def test_starting_weights_with_a_nan_stop_a_run_before_it_starts(phantoms, tmp_path):
    spoilt = tiny.member()
    tiny.amplify(spoilt, float("nan"))
    torch.save(spoilt.network.state_dict(), file := tmp_path / "weights.pt")
    with pytest.raises(EcamError, match="starting weights of test_resnet hold NaN"):
        tiny.trained(phantoms, tmp_path / "run", f"+weights.test_resnet={file}")
    assert not (tmp_path / "run").exists()


def test_a_full_disk_names_the_checkpoint_and_leaves_no_half_of_it(phantoms, tmp_path, monkeypatch):
    def fill(_, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill)
    with pytest.raises(OSError, match=r"No space left on device.*best\.ckpt"):
        tiny.trained(phantoms, tmp_path)
    assert not list(tmp_path.glob("members/*/checkpoints/*"))


def test_absent_data_gets_a_few_lines_on_how_to_get_it(tmp_path):
    done = tiny.python("-m", "ecam.train", "+experiment=cardiomegaly", cwd=tmp_path)
    assert done.returncode == 2
    assert "ecam download nih" in done.stderr
    assert len(done.stderr.splitlines()) <= 5
    assert list(tmp_path.iterdir()) == []


def test_two_processes_count_each_image_once_and_score_as_one_does(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    if len(list(data.glob("test/*/*"))) % 2 == 0:
        next(data.glob("test/normal/*")).unlink()  # so that DDP has to pad
    run = tiny.trained(data, tmp_path / "run", "trainer=ddp", *tiny.GUIDED)
    assert len(tiny.lines_of(run.path)) == run.scores()["images"] == len(list(data.glob("test/*/*")))
    assert len({file.name.split(".")[-2] for file in run.path.rglob("events*")}) == 1  # one process id
    assert (
        main(
            [
                "evaluate",
                str(run.ensemble),
                str(data),
                "--out",
                str(tmp_path / "one"),
                "--precision",
                "float32",
            ]
        )
        == 0
    )
    one, two = (
        json.loads((tmp_path / "one" / "metrics.json").read_text())["findings"]["lesion"],
        run.scores()["findings"]["lesion"],
    )
    for kind in ("classification", "localisation"):
        for metric, estimate in one[kind]["ensemble"].items():
            assert two[kind]["ensemble"][metric] == pytest.approx(estimate, abs=1e-4)


@pytest.mark.parametrize(("trained", "scored"), [("bf16-mixed", "bfloat16"), ("32", "float32")])
def test_a_run_scores_itself_in_the_format_it_trained_in(trained, scored):
    trainer = make_trainer({"accelerator": "cpu", "devices": 1, "num_nodes": 1, "precision": trained})
    assert precision_to_answer_in(trainer) == scored


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
def test_a_gpu_trains_in_mixed_precision(phantoms, tmp_path):
    run = tiny.trained(phantoms, tmp_path / "run", "trainer.accelerator=auto", "trainer.precision=auto")
    assert Ensemble.load(run.ensemble).device == "cuda"
    assert run.scores()["findings"]["lesion"]["boxed"] > 0


def test_the_papers_members_run_and_their_ensemble_predicts(phantoms, tmp_path):
    overrides = [
        "+experiment=cardiomegaly",
        "method=paper",
        "+profile=smoke",
        "data.findings=[lesion]",
        "data.limit=4",
    ]
    run = train(
        Settings.of(
            composed([*overrides, "trainer.precision=32", f"data.root={phantoms}", f"output_dir={tmp_path}"])
        )
    )
    scores = run.scores()
    assert scores["meaningless"]
    ours, library = (
        scores["findings"]["lesion"]["localisation"][name]["iou"] for name in ("ensemble", "paper_rule")
    )
    assert ours == pytest.approx(library, abs=0.01)
    result = Ensemble.load(run.ensemble).explain(next(phantoms.glob("test/*/*")), "lesion")
    assert result.members == ("densenet169", "densenet121", "inception_resnet_v2")
    assert result["lesion"].member_maps.shape == (3, 64, 64)


def test_the_demo_beats_the_fixed_box_control_with_nothing_fitted(tmp_path):
    write_phantoms(tmp_path / "data")
    overrides = [
        "+experiment=demo",
        "members=[frozen,resnet10t]",
        "fusion.fit=[]",
        f"data.root={tmp_path / 'data'}",
        f"output_dir={tmp_path / 'run'}",
        "scoring.pictures=0",
    ]
    scores = train(Settings.of(composed(overrides))).scores()["findings"]["lesion"]
    assert scores["comparisons"]["ensemble"]["control"]["low"] > 0.15
    assert scores["classification"]["ensemble"]["auroc"]["value"] > 0.95
