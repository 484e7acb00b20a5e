"""Which graph a member gets, and when one is exported."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import ecam
from ecam.ensemble import storage
from ecam.members.contract import Inputs
from ecam.members.graphs import graph as graphs
from ecam.members.graphs import providing, quantising
from ecam.members.graphs.calibrating import varied_phantoms
from ecam.members.graphs.member import GraphMember
from tests import tiny
from tests.members.stored_graphs import assert_answers_alike, is_in_int8, opened, rewrite, save

pytestmark = pytest.mark.usefixtures("exporting")


@pytest.mark.usefixtures("with_int8")
@pytest.mark.parametrize("stored_with_graphs", [True, False])
def test_bfloat16_takes_the_graph_in_int8_and_float32_the_exact_one(
    tmp_path, monkeypatch, no_export, stored_with_graphs
):
    member = tiny.member(size=128)
    monkeypatch.setenv("ECAM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ECAM_EXPORT", str(int(stored_with_graphs)))
    folder = save(tmp_path / "ensemble", [member])
    monkeypatch.delenv("ECAM_EXPORT")
    assert (folder / "member-0.int8.onnx").exists() == stored_with_graphs
    opened(folder, "bfloat16")
    no_export()
    monkeypatch.setattr(quantising, "in_int8", lambda _: pytest.fail("It rounded the graph again."))
    for precision in ("bfloat16", "float32"):
        (stored,) = opened(folder, precision)
        assert [is_in_int8(stored.graph_in(one)) for one in ("bfloat16", "float32")] == [True, False]
        assert_answers_alike(stored, member, ["cam"])
        batch = Inputs({128: varied_phantoms(128, 2, seed=5)})
        ours, right = stored.runner("cpu", "bfloat16")(batch), member.runner("cpu", "float32")(batch)
        np.testing.assert_allclose(ours.logits, right.logits, atol=0.02)
    monkeypatch.setattr(providing, "cpu_has_bfloat16", lambda: False)
    assert not is_in_int8(opened(folder, "bfloat16")[0].graph_in("bfloat16"))


@pytest.mark.usefixtures("with_int8")
def test_a_stored_member_turns_to_its_exact_graph_for_an_image_that_outgrows_8_bits(
    tmp_path, monkeypatch, usual_and_odd
):
    folder = save(tmp_path, [tiny.member(size=128)])

    def logits():
        (stored,) = opened(folder, "bfloat16")
        return stored.runner("cpu", "bfloat16")(Inputs({128: usual_and_odd})).logits

    with_int8 = logits()
    monkeypatch.setattr(providing, "cpu_has_bfloat16", lambda: False)
    assert (with_int8 == logits()).all(1).tolist() == [False, True]


def test_a_member_that_cannot_be_rounded_keeps_its_exact_graph(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(quantising, "in_int8", lambda _: 1 / 0)
    (stored,) = opened(save(tmp_path, [tiny.member(size=128)]), "bfloat16")
    assert not is_in_int8(stored.graph_in("bfloat16"))
    assert "test_resnet cannot be rounded" in caplog.text


@pytest.mark.usefixtures("with_int8")
def test_a_failure_to_round_is_not_remembered(saved_without_graphs, monkeypatch):
    folder = saved_without_graphs(tiny.member(size=128))
    with monkeypatch.context() as patch:
        patch.setattr(quantising, "in_int8", lambda _: 1 / 0)
        assert not is_in_int8(opened(folder, "bfloat16")[0].graph_in("bfloat16"))
    assert is_in_int8(opened(folder, "bfloat16")[0].graph_in("bfloat16"))


def test_an_ensemble_is_saved_again_without_exporting_even_if_its_folder_is_gone(folder, no_export):
    no_export()
    before, ensemble = storage.fingerprint(folder), ecam.Ensemble.load(folder, device="cpu")
    shutil.rmtree(folder)
    ensemble.save(folder)
    assert storage.fingerprint(folder) == before


def test_a_member_that_was_changed_in_torch_gets_a_new_graph(saved_ensemble, tmp_path):
    ensemble = ecam.Ensemble.load(saved_ensemble, device="cpu")
    tiny.amplify(ensemble.members[0], 2)
    ensemble.save(tmp_path)
    assert_answers_alike(opened(tmp_path)[0], ensemble.members[0], ["cam"])


def test_another_members_graph_is_not_used(folder, monkeypatch):
    monkeypatch.setenv("ECAM_EXPORT", "0")
    rewrite(folder, "member-0.onnx", (folder / "member-2.onnx").read_bytes())
    assert [isinstance(one, GraphMember) for one in opened(folder)] == [False, True, True]


def test_a_member_without_a_graph_is_exported_once_and_its_folder_is_left_alone(without_graph, no_export):
    files = sorted(without_graph.iterdir())
    opened(without_graph)
    no_export()
    (stored,) = opened(without_graph)
    assert isinstance(stored, GraphMember)
    assert_answers_alike(stored, tiny.member(stride=8), ["cam"])
    assert sorted(without_graph.iterdir()) == files


def test_a_cache_that_cannot_be_written_costs_only_one_export(without_graph, tmp_path, no_export):
    (tmp_path / "cache").write_text("a file in the folder's place")
    (stored,) = opened(without_graph, "bfloat16")
    no_export()
    assert_answers_alike(stored, tiny.member(stride=8), ["cam"])


@pytest.mark.usefixtures("with_int8")
def test_the_cached_exact_graph_is_kept_unread_until_it_is_needed(saved_without_graphs):
    folder = saved_without_graphs(tiny.member(size=128))
    entry = providing._SHELF._path(opened(folder, "bfloat16")[0].key)
    entry.write_bytes(b"damaged")
    os.utime(entry, (0, 0))
    (stored,) = opened(folder, "bfloat16")
    assert is_in_int8(stored.graph_in("bfloat16"))
    assert entry.read_bytes() == b"damaged" and entry.stat().st_mtime > 0
    assert not is_in_int8(stored.graph_in("float32"))
    assert entry.read_bytes() != b"damaged"


def test_two_threads_export_one_after_the_other():
    both_inside = threading.Barrier(2, timeout=0.3)

    def graph(*_):
        with pytest.raises(threading.BrokenBarrierError):
            both_inside.wait()
        return b"graph"

    member = SimpleNamespace(graph=graph)
    with ThreadPoolExecutor(2) as pool:
        exports = pool.map(lambda key: providing.new_graphs(member, "cam", key).exact(), "ab")
    assert list(exports) == [b"graph"] * 2


def test_a_graph_that_answers_otherwise_is_dropped_for_good(without_graph, monkeypatch, no_export, caplog):
    run_body = graphs.Graph.run_body
    monkeypatch.setattr(graphs.Graph, "run_body", lambda *given: run_body(*given) * 1.02)
    assert not isinstance(opened(without_graph)[0], GraphMember)
    assert "test_resnet runs in torch" in caplog.text
    no_export()
    assert not isinstance(opened(without_graph)[0], GraphMember)


def test_a_smoke_runs_ensemble_is_never_exported(tmp_path, no_export):
    no_export()
    assert not isinstance(opened(save(tmp_path, [tiny.member()], meaningless=True))[0], GraphMember)
