import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from ecam.cli import main
from ecam.ensemble.ensemble import Ensemble
from ecam.outputs.shards import Shards
from tests import launches, tiny

EXACT = ("--precision", "float32", "--batch-size", "1")  # a batch's other images can change the last digit


@pytest.fixture
def inputs(phantoms, tmp_path):
    (tmp_path / "in").mkdir()
    for number, source in enumerate(sorted(phantoms.glob("test/lesion/*"))[:4]):
        shutil.copy(source, tmp_path / "in" / f"{number}.png")
    return tmp_path / "in"


@pytest.fixture
def shard(predict):
    return lambda share, *options, **where: predict(*EXACT, "--shard", share, *options, **where)


@pytest.fixture
def explained(monkeypatch):
    """The names of the files that went through the networks. One that is listed in `fatal` stops the command."""

    class Names(list):
        fatal = ()

    names, explain = Names(), Ensemble.explain_images

    def watched(self, files, *options):
        if files[0].name in names.fatal:
            raise KeyboardInterrupt
        names.extend(file.name for file in files)
        return explain(self, files, *options)

    monkeypatch.setattr(Ensemble, "explain_images", watched)
    return names


@pytest.fixture
def as_one_process(predict, tmp_path):
    def check(*options, **where):
        predict(*EXACT, *options, out=tmp_path / "one" / "out", **where)
        assert results(tmp_path / "out") == results(tmp_path / "one" / "out")

    return check


def results(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.name not in (".lock", ".merged")]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def looks_finished(folder):
    return any(any(folder.rglob(name)) for name in ("predictions.jsonl", "*.csv", "coco.json", "report.html"))


@pytest.mark.parametrize("shares", [["0/2", "1/2"], ["2/3", "3/3", "1/3"], [f"{k}/6" for k in range(6)]])
def test_shards_write_what_one_process_writes(shard, inputs, tmp_path, explained, as_one_process, shares):
    (inputs / "1-empty.png").touch()
    for share in shares[:-1]:
        assert shard(share) == 0
        assert not looks_finished(tmp_path / "out")
    assert shard(shares[-1]) == 1
    assert sorted(explained) == sorted(file.name for file in inputs.iterdir())
    as_one_process()


@pytest.mark.parametrize("share", ["3/2", "0/0", "-1/2", "1", "/4", "a/b"])
def test_a_wrong_shard_is_refused(predict, tmp_path, capsys, share):
    with pytest.raises(SystemExit):
        predict(f"--shard={share}")
    assert "K from 0 to N-1 or from 1 to N" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_killed_shard_is_rerun_alone(shard, tmp_path, explained, as_one_process, capsys):
    explained.fatal = ["2.png"]
    assert shard("0/2") == 130
    with (tmp_path / "out/.shards/0.partial").open("a") as journal:
        journal.write('{"image": "cut sho')
    (tmp_path / "out/pictures" / f".{'0' * 32}.part").touch()
    assert shard("1/2") == shard("1/2") == 0
    assert "Not yet done: 0/2" in capsys.readouterr().out
    assert not looks_finished(tmp_path / "out")
    explained.fatal = []
    assert shard("0/2") == 0
    assert sorted(explained) == ["0.png", "1.png", "2.png", "3.png"]
    as_one_process()


def test_a_killed_merge_is_repeated_by_any_shard(shard, explained, as_one_process, monkeypatch):
    def kill(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ecam.commands.predict.write_report", kill)
        assert (shard("0/2"), shard("1/2")) == (0, 130)
    assert shard("0/2") == 0
    assert len(explained) == 4
    as_one_process()


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_a_merge_that_is_killed_at_any_step_explains_nothing_again(
    shard, predict, tmp_path, explained, monkeypatch, capsys, options
):
    out, before = tmp_path / "out", tmp_path / "before"
    if options:
        predict("--no-pictures", "--finding", "lesion")
    options = "--no-pictures", *options

    def killed_at(step, share):
        """It counts the renamings and deletions from the start of the merge."""
        steps, gather = itertools.count(), Shards.gather

        def fatal(change):
            def changed(*arguments, **keywords):
                if next(steps) == step:
                    raise KeyboardInterrupt
                return change(*arguments, **keywords)

            return changed

        def merging(*arguments):
            for name in ("rename", "replace", "unlink"):
                patch.setattr(os, name, fatal(getattr(os, name)))
            gather(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Shards, "gather", merging)
            return shard(share, *options) == 130

    assert shard("0/2", *options) == 0 and killed_at(0, "1/2")
    shutil.copytree(out, before)
    assert shard("0/2", *options) == 0
    right = results(out)
    explained.clear()
    for step in itertools.count(1):
        shutil.rmtree(out)
        shutil.copytree(before, out)
        if not killed_at(step, "1/2"):
            break
        capsys.readouterr()
        assert shard("0/2", *options) == 0
        assert "4 explained" in capsys.readouterr().out
        assert results(out) == right, step
    assert step > 8 and explained == []


def test_a_shard_never_overwrites_the_other_shards_work(shard, predict, explained, as_one_process, capsys):
    assert predict("--no-pictures") == 0
    assert shard("0/3") == 2
    assert shard("0/3", "--overwrite") == 0
    assert shard("1/4", "--overwrite") == shard("1/3", "--overwrite", "--dicom") == 2
    assert capsys.readouterr().err.count(".shards and start anew") == 2
    assert predict("--shard", "1/3", "--overwrite", "--batch-size", "1") == 0  # with no --precision
    assert "Ran on cpu in float32" in capsys.readouterr().out
    assert shard("2/3", "--overwrite") == 0
    assert len(explained) == 8
    as_one_process()


@pytest.mark.parametrize("options", [(), ("--overwrite",)])
def test_another_job_can_take_the_place_of_unfinished_shards(
    shard, inputs, tmp_path, as_one_process, options
):
    assert shard("0/2", *options) == 0
    if options:
        shutil.rmtree(tmp_path / "out/.shards")
    other = {"source": inputs / "1.png"}
    assert shard("0/2", "--overwrite", **other) == shard("1/2", "--overwrite", **other) == 0
    as_one_process(**other)


def test_one_process_goes_on_with_shards_that_had_nothing_to_overwrite(shard, predict, tmp_path, explained):
    assert shard("0/2", "--overwrite") == predict(*EXACT, "--overwrite") == 0
    assert len(explained) == len(tiny.lines_of(tmp_path / "out")) == 4


@pytest.mark.parametrize("began_with", [(), ("--overwrite",)])
def test_starting_anew_keeps_nothing_of_the_shards(
    shard, predict, inputs, tmp_path, as_one_process, began_with
):
    tiny.write_dicom(inputs / "0-hip.dcm", inputs / "0.png", body_part="HIP")
    assert shard("0/2", "--accept-unfamiliar", *began_with) == 0
    if began_with:
        shutil.rmtree(tmp_path / "out/.shards")
    assert predict(*EXACT, "--overwrite") == 1
    as_one_process()


def test_a_merge_that_was_killed_in_the_exchange_ends_although_a_file_has_arrived(
    shard, inputs, tmp_path, explained, monkeypatch
):
    def kill(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "move", kill)
        assert (shard("0/2", "--overwrite"), shard("1/2", "--overwrite")) == (0, 130)
    shutil.copy(inputs / "0.png", inputs / "late.png")
    assert shard("1/2", "--overwrite") == 0
    assert len(explained) == len(tiny.lines_of(tmp_path / "out")) == 4
    assert not (tmp_path / "out/.shards").exists()


def test_a_repeated_shard_knows_its_job_however_it_names_the_inputs(shard, inputs, tmp_path, explained):
    assert shard("0/2", "--overwrite") == shard("1/2") == 0
    finished = results(tmp_path / "out")
    assert shard("1/2") == shard("0/2", "--overwrite", source=inputs / ".." / "in") == 0
    assert results(tmp_path / "out") == finished and len(explained) == 4


def test_a_refused_command_leaves_the_shards_plan_alone(shard, predict, as_one_process):
    assert shard("0/2", "--no-pictures") == 0
    assert predict() == 2
    assert shard("1/2", "--no-pictures") == 0
    as_one_process("--no-pictures")


def test_evaluate_does_not_replace_shards_that_are_running(shard, saved_ensemble, phantoms, tmp_path, capsys):
    assert shard("0/2") == 0
    with Shards(tmp_path / "out").running(1, 2):
        assert (
            main(["evaluate", str(saved_ensemble), str(phantoms), f"--out={tmp_path}/out", "--overwrite"])
            == 2
        )
    assert "is doing shard 1/2" in capsys.readouterr().err


def test_a_repeated_shard_answers_for_its_own_job_alone(shard, predict, tmp_path, capsys):
    (tmp_path / "empty.png").touch()
    assert predict(*EXACT, source=tmp_path / "empty.png") == 1
    assert shard("0/2") == shard("1/2") == shard("1/2") == 0
    assert capsys.readouterr().out.count("4 explained, 0 failed") == 2


def test_an_input_that_breaks_before_its_shard_is_rerun_leaves_no_files(shard, inputs, as_one_process):
    assert shard("0/2") == 0
    (inputs / "0.png").write_bytes(b"")
    assert (shard("0/2"), shard("1/2")) == (0, 1)
    as_one_process()


def test_shards_may_name_their_inputs_from_other_folders(shard, inputs, tmp_path, monkeypatch):
    assert shard("0/2") == 0
    monkeypatch.chdir(inputs)
    assert shard("1/2", source=".") == 0
    assert len(tiny.lines_of(tmp_path / "out")) == 4


def test_one_process_finishes_what_shards_began(shard, predict, tmp_path, explained, capsys):
    assert shard("1/2") == 0
    with Shards(tmp_path / "out").running(0, 2):
        assert predict(*EXACT) == shard("2/2") == 2
    assert capsys.readouterr().err.count("is doing shard 0/2") == 2
    assert predict(*EXACT) == 0
    assert len(explained) == len(tiny.lines_of(tmp_path / "out")) == 4
    assert not (tmp_path / "out/.shards").exists()


def test_a_shard_of_another_job_is_refused(shard, inputs, capsys, as_one_process):
    assert shard("0/2") == 0
    assert shard("1/3", "--dicom", "--accept-unfamiliar", source=inputs / "1.png") == 2
    message = capsys.readouterr().err
    assert all(what in message for what in ("shards (2)", "inputs", "--accept-unfamiliar", "--dicom"))
    assert shard("1/2") == 0
    as_one_process()


def test_inputs_that_come_and_go_shift_no_share(shard, inputs, tmp_path, explained, monkeypatch, capsys):
    assert shard("0/2") == 0
    (inputs / "1.png").rename(inputs / "0-late.png")
    monkeypatch.chdir(tmp_path)
    assert shard("1/2", source="in") == 1
    assert "Repeat the job for the 1 input that arrived" in capsys.readouterr().out
    lines = tiny.lines_of(tmp_path / "out")
    assert [(Path(line["image"]).stem, "error" in line) for line in lines] == [
        ("0", False),
        ("1", True),
        ("2", False),
        ("3", False),
    ]


def test_a_finished_job_stays_finished_and_takes_new_inputs(shard, phantoms, inputs, tmp_path, explained):
    assert shard("0/2") == shard("1/2") == 0
    finished = results(tmp_path / "out")
    assert shard("0/2") == 0
    assert results(tmp_path / "out") == finished
    shutil.copy(next(phantoms.glob("test/normal/*")), inputs / "new.png")
    assert shard("0/3") == shard("1/3") == shard("2/3") == 0
    assert len(explained) == len(tiny.lines_of(tmp_path / "out")) == 5


def test_shards_replace_results_only_once_all_are_done(shard, predict, tmp_path, explained, as_one_process):
    assert predict("--no-pictures") == 0
    old = tiny.lines_of(tmp_path / "out")
    assert shard("0/2") == 2
    assert shard("0/2", "--overwrite") == shard("0/2", "--overwrite") == 0
    assert tiny.lines_of(tmp_path / "out") == old
    assert shard("1/2", "--overwrite") == shard("0/2", "--overwrite") == 0
    assert len(explained) == 8
    as_one_process()


def test_srun_gives_the_share_and_a_batch_script_does_all(predict, tmp_path, monkeypatch, as_one_process):
    for rank in (1, 0):
        assert not looks_finished(tmp_path / "out")
        with monkeypatch.context() as patch:
            launches.pretend(patch, launches.srun(rank))
            assert predict(*EXACT) == 0
    launches.pretend(monkeypatch, launches.sbatch(4))
    as_one_process()


def command(ensemble, inputs, out):
    return [sys.executable, "-m", "ecam", "predict", str(ensemble), str(inputs), "--out", str(out), *EXACT]


def assert_whole(out, inputs):
    assert [line["image"] for line in tiny.lines_of(out)] == sorted(map(str, inputs.iterdir()))
    assert len(json.loads((out / "coco.json").read_text())["images"]) == 4
    assert (out / "report.html").exists()


def test_two_processes_under_torchrun(saved_ensemble, inputs, tmp_path):
    (inputs / "0-empty.png").touch()  # it must not get the other process killed
    torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    done = tiny.python(*torchrun, "--no-python", *command(saved_ensemble, inputs, tmp_path / "out"))
    assert "Shard 0/2 has done its 3 inputs" in done.stdout, done.stderr
    assert done.stdout.count("4 explained, 1 failed") == 1
    assert_whole(tmp_path / "out", inputs)


def test_an_array_of_submitit_jobs(saved_ensemble, inputs, tmp_path):
    submitit = pytest.importorskip("submitit")
    executor = submitit.LocalExecutor(tmp_path / "logs")
    executor.update_parameters(timeout_min=10)
    predict = submitit.helpers.CommandFunction(command(saved_ensemble, inputs, tmp_path / "out"))
    jobs = executor.map_array(predict, ["--shard=1/2", "--shard=2/2"])
    assert sorted("4 explained" in job.result() for job in jobs) == [False, True]
    assert_whole(tmp_path / "out", inputs)
