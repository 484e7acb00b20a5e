"""Members as ONNX graphs. Each export takes a second, so most tests share those of `saved_ensemble`."""

import hashlib
import json
import os
import runpy
import shutil
import sys
import threading
import tomllib
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
import torch

import ecam
from ecam.ensemble import storage
from ecam.ensemble.manifest import Manifest
from ecam.fusion.presets import fusion_named
from ecam.members.contract import REFERENCE_MAP, Inputs
from ecam.members.graphs import graph as graphs
from ecam.members.graphs import providing, quantising
from ecam.members.graphs.calibrating import varied_phantoms
from ecam.members.graphs.member import GraphMember
from tests import tiny

pytestmark = pytest.mark.usefixtures("exporting")

ROOT = Path(__file__).parents[2]
IMAGES = tiny.images(3, 64).numpy()


def save(folder, members, cam="cam", **changes):
    manifest = Manifest.unfitted([one.spec for one in members], cam, fusion_named("default"))
    storage.save(folder, manifest.model_copy(update=changes), members, "")
    return folder


def opened(folder, precision="float32"):
    return storage.opened(folder, trust_code=False, graphs_in=precision)[1]


def assert_answers_alike(stored, member, methods, precision="float32", within=2e-3):
    batch = Inputs({member.spec.size: tiny.images(3, member.spec.size).numpy()})
    ours, right = stored.runner("cpu", precision)(batch), member.runner("cpu", "float32")(batch)
    for name in ("logits", "embedding", *["chest"] * (right.chest is not None)):
        np.testing.assert_allclose(getattr(ours, name), getattr(right, name), atol=within, rtol=within)
    for method in methods:
        np.testing.assert_allclose(
            ours.maps(method, [0, 2], [1]), right.maps(method, [0, 2], [1]), atol=within
        )


def rewrite(folder, name, content):
    """With a checksum to match."""
    (folder / name).write_bytes(content)
    manifest = json.loads((folder / "ensemble.json").read_text())
    manifest["sha256"][name] = hashlib.sha256(content).hexdigest()
    (folder / "ensemble.json").write_text(json.dumps(manifest))


@pytest.fixture
def folder(saved_ensemble, tmp_path):
    return shutil.copytree(saved_ensemble, tmp_path / "ensemble")


@pytest.fixture
def no_export(monkeypatch):
    """Call it to forbid further exports."""
    return lambda: monkeypatch.setattr(torch.onnx, "export", lambda *_, **__: pytest.fail("It exported."))


@pytest.fixture
def with_int8(monkeypatch):
    monkeypatch.setattr(providing, "cpu_has_bfloat16", lambda: True)


@pytest.fixture
def without_graph(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("ECAM_EXPORT", "0")
        save(tmp_path / "plain", [tiny.member(stride=8)])
    monkeypatch.setenv("ECAM_CACHE", str(tmp_path / "cache"))
    assert not list(tmp_path.glob("plain/*.onnx"))
    return tmp_path / "plain"


def test_graphs_answer_as_torch_does_and_leave_other_maps_to_it(saved_ensemble):
    for stored, member in zip(opened(saved_ensemble), tiny.ensemble().members, strict=True):
        assert "maps" in stored.graph_in("float32").outputs
        assert_answers_alike(stored, member, ["cam", "gradcam", REFERENCE_MAP])
        assert_answers_alike(stored, member, [], "bfloat16", within=0.1)


def test_a_map_from_gradients_is_in_the_graph_only_where_they_are_known(tmp_path):
    members = [tiny.member(), tiny.member("test_byobnet", stride=8, pooling="pcam")]
    stored = opened(save(tmp_path, members, "gradcampp"))
    assert ["maps" in one.graph_in("float32").outputs for one in stored] == [True, False]
    for one, member in zip(stored, members, strict=True):
        assert_answers_alike(one, member, ["gradcampp"])


def test_heads_share_the_pass_of_their_encoder(tmp_path, monkeypatch):
    first, second = tiny.frozen_member(), tiny.frozen_member(seed=1)
    second.encoder, second.spec = first.encoder, second.spec.model_copy(update={"name": "second"})
    stored = opened(save(tmp_path, [first, second], "softcam"))
    assert_answers_alike(stored[0], first, ["softcam"])
    batch = Inputs({64: IMAGES})
    stored[0].runner("cpu", "float32")(batch)
    monkeypatch.setattr(stored[1].graph_in("float32"), "run_body", None)
    logits = stored[1].runner("cpu", "float32")(batch).logits
    np.testing.assert_allclose(logits, tiny.output(second, torch.tensor(IMAGES)).logits, atol=1e-3)
    assert stored[1].embedding_ignores_labels


def test_a_graph_takes_pixels_that_are_read_only(saved_ensemble):
    graph, frozen = opened(saved_ensemble)[0].graph_in("float32"), IMAGES.copy()
    frozen.flags.writeable = False
    np.testing.assert_array_equal(graph.run_body(frozen, "float32"), graph.run_body(IMAGES, "float32"))


def test_the_first_convolution_is_never_rounded(saved_ensemble):
    for stored in opened(saved_ensemble):
        steps = [node.get_type_name() for node in stored.graph_in("float32")._stem._model.get_ordered_ops()]
        assert steps.count("Convolution") == 1


def test_a_layer_norm_after_the_first_convolution_is_not_rounded_either(tmp_path):
    (stored,) = opened(save(tmp_path, [tiny.member("test_convnext")]))
    assert "MVN" in [
        node.get_type_name() for node in stored.graph_in("float32")._stem._model.get_ordered_ops()
    ]


def is_in_int8(graph):
    return any(node.get_type_name() == "FakeQuantize" for node in graph._trunk._model.get_ordered_ops())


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


def test_a_member_that_cannot_be_rounded_keeps_its_exact_graph(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(quantising, "in_int8", lambda _: 1 / 0)
    (stored,) = opened(save(tmp_path, [tiny.member(size=128)]), "bfloat16")
    assert not is_in_int8(stored.graph_in("bfloat16"))
    assert "test_resnet cannot be rounded" in caplog.text


@pytest.mark.usefixtures("with_int8")
def test_a_damaged_graph_in_int8_is_refused_by_name(tmp_path):
    folder = save(tmp_path, [tiny.member(size=128)])
    os.truncate(folder / "member-0.int8.onnx", 1000)
    for precision in ("bfloat16", "float32"):
        with pytest.raises(ecam.EcamError, match=r"member-0\.int8\.onnx does not match its checksum"):
            opened(folder, precision)
    rewrite(folder, "member-0.int8.onnx", b"<net>OpenVINO's own format</net>")
    with pytest.raises(ecam.EcamError, match=r"member-0\.int8\.onnx.*not ONNX"):
        opened(folder, "bfloat16")


@pytest.mark.usefixtures("with_int8")
def test_a_damaged_exact_graph_is_refused_although_only_odd_images_need_it(tmp_path):
    os.truncate(save(tmp_path, [tiny.member(size=128)]) / "member-0.onnx", 1000)
    with pytest.raises(ecam.EcamError, match=r"member-0\.onnx does not match its checksum"):
        opened(tmp_path, "bfloat16")


@pytest.mark.usefixtures("with_int8")
def test_a_failure_to_round_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("ECAM_CACHE", str(tmp_path / "cache"))
    with monkeypatch.context() as patch:
        patch.setenv("ECAM_EXPORT", "0")
        folder = save(tmp_path / "ensemble", [tiny.member(size=128)])
    with monkeypatch.context() as patch:
        patch.setattr(quantising, "in_int8", lambda _: 1 / 0)
        assert not is_in_int8(opened(folder, "bfloat16")[0].graph_in("bfloat16"))
    assert is_in_int8(opened(folder, "bfloat16")[0].graph_in("bfloat16"))


def test_members_are_compiled_together_and_once_and_a_shared_encoder_only_for_the_first(
    tmp_path, monkeypatch
):
    first, second = tiny.frozen_member(), tiny.frozen_member(seed=1)
    second.encoder, second.spec = first.encoder, second.spec.model_copy(update={"name": "second"})
    ensemble = ecam.Ensemble.load(save(tmp_path, [first, second], "softcam"), device="cpu")
    threads, real = [], graphs.core()

    def compile_model(*given):
        threads.append(threading.current_thread())
        return real.compile_model(*given)

    monkeypatch.setattr(graphs, "core", lambda: SimpleNamespace(compile_model=compile_model))
    for _ in range(2):
        ensemble.explain_images(list(IMAGES))
    assert len(threads) == 4  # a stem, a trunk, and each member's rest
    assert threading.current_thread() not in threads


def test_the_same_member_gives_the_same_file_with_no_path_in_it(saved_ensemble, tmp_path):
    content = (save(tmp_path, tiny.ensemble().members[:1]) / "member-0.onnx").read_bytes()
    assert content == (saved_ensemble / "member-0.onnx").read_bytes()
    assert b".py" not in onnx.ModelProto.FromString(content).graph.node[0].SerializeToString()
    assert str(ROOT).encode() not in content


def test_predicting_imports_no_torch_or_telemetry_and_opens_no_connection(saved_ensemble, phantoms, tmp_path):
    program = """
import sys
events = []
sys.addaudithook(lambda event, _: event.startswith(("socket.", "urllib.", "os.fork")) and events.append(event))
from ecam.cli import main
assert main(sys.argv[1:]) == 0
assert not events, events
assert not [name for name in sys.modules if name in ("torch", "timm") or "telemetry" in name]
"""
    image, home = next(phantoms.glob("test/*/*")), tmp_path / "home"
    arguments = "predict", saved_ensemble, image, "--out", tmp_path / "out"
    done = tiny.python("-c", program, *arguments, cwd=ROOT, CUDA_VISIBLE_DEVICES="", HOME=str(home))
    assert done.returncode == 0, done.stderr
    assert not home.exists()  # where telemetry would keep its number for this user


def test_threads_that_first_use_openvino_at_the_same_moment_do_not_hang():
    program = """
import faulthandler, sys, threading, time
import numpy
from ecam.members.graphs.runtime import openvino
numpy_type, start = openvino().Type.u8.to_dtype, time.time() + 0.2
def ask():
    while time.time() < start:
        pass
    numpy_type()
faulthandler.dump_traceback_later(60, exit=True)
sys.setswitchinterval(1e-6)
for _ in range(4):
    threading.Thread(target=ask).start()
"""
    done = tiny.python("-c", program, cwd=ROOT)
    assert (done.returncode, done.stderr) == (0, "")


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


def test_a_graph_that_answers_otherwise_is_dropped_for_good(without_graph, monkeypatch, no_export, caplog):
    run_body = graphs.Graph.run_body
    monkeypatch.setattr(graphs.Graph, "run_body", lambda *given: run_body(*given) * 1.02)
    assert not isinstance(opened(without_graph)[0], GraphMember)
    assert "test_resnet runs in torch" in caplog.text
    no_export()
    assert not isinstance(opened(without_graph)[0], GraphMember)


@pytest.mark.parametrize("broken", [(graphs, "read_onnx"), (graphs.Graph, "run_body")])
def test_torch_takes_over_where_openvino_fails(saved_ensemble, monkeypatch, caplog, broken):
    def fail(*_):
        raise RuntimeError("Unsupported operation")

    monkeypatch.setattr(*broken, fail)
    assert_answers_alike(opened(saved_ensemble)[0], tiny.ensemble().members[0], ["cam"])
    assert "Unsupported operation" in caplog.text


def test_torch_takes_over_where_a_graph_cannot_be_compiled(saved_ensemble, monkeypatch, caplog):
    tries = []

    def fail(*_):
        tries.append(1)
        raise RuntimeError("Unsupported operation")

    monkeypatch.setattr(graphs, "core", lambda: SimpleNamespace(compile_model=fail))
    ensemble = ecam.Ensemble.load(saved_ensemble, device="cpu")
    ensemble.explain_images([IMAGES[0]])
    tries.clear()
    ((_, result),) = ensemble.explain_images([IMAGES[0]])
    assert result.findings and not tries
    assert "Unsupported operation" in caplog.text


def test_a_smoke_runs_ensemble_is_never_exported(tmp_path, no_export):
    no_export()
    assert not isinstance(opened(save(tmp_path, [tiny.member()], meaningless=True))[0], GraphMember)


def from_a_file():
    tensor = onnx.TensorProto(
        name="outside", data_type=onnx.TensorProto.UINT8, dims=[4], data_location="EXTERNAL"
    )
    tensor.external_data.add(key="location", value="seen.txt")
    return tensor


def in_a_branch():
    branch = onnx.helper.make_graph([], "branch", [], [], [from_a_file()])
    return onnx.helper.make_node("If", ["x"], ["y"], then_branch=branch)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: model.graph.initializer.append(from_a_file()), "another file"),
        (lambda model: model.graph.sparse_initializer.add(values=from_a_file()), "another file"),
        (lambda model: model.graph.node.append(in_a_branch()), "another file"),
        (lambda model: model.functions.add(node=[in_a_branch()]), "another file"),
        (lambda model: model.graph.node.add(op_type="PythonOp", domain="other"), "not ONNX's own"),
        (lambda model: model.ClearField("metadata_props"), "ecam did not write it"),
    ],
)
def test_a_graph_that_reaches_outside_itself_is_refused_before_it_is_read(folder, monkeypatch, change, cause):
    model = onnx.ModelProto.FromString((folder / "member-0.onnx").read_bytes())
    change(model)
    rewrite(folder, "member-0.onnx", model.SerializeToString())
    monkeypatch.setattr(graphs, "read_onnx", None)
    with pytest.raises(ecam.EcamError, match=f"damaged: member-0.onnx.*{cause}"):
        opened(folder)


def test_a_damaged_graph_is_refused_by_name(folder):
    os.truncate(folder / "member-1.onnx", 1000)
    with pytest.raises(ecam.EcamError, match=r"member-1\.onnx does not match its checksum"):
        opened(folder)
    rewrite(folder, "member-1.onnx", b"<net>OpenVINO's own format</net>")
    with pytest.raises(ecam.EcamError, match=r"member-1\.onnx.*not ONNX"):
        opened(folder)


def test_damaged_weights_are_refused_although_the_graph_does_not_need_them(folder):
    os.truncate(folder / "member-2.safetensors", 1000)
    with pytest.raises(ecam.EcamError, match=r"member-2\.safetensors does not match its checksum"):
        opened(folder)


def test_the_manuals_example_uses_a_graph_without_ecam(saved_ensemble, tmp_path, monkeypatch, capsys):
    example, chest, heat = (
        ROOT / "docs/examples/without_ecam.py",
        tmp_path / "chest.png",
        tmp_path / "map.png",
    )
    cv2.imwrite(str(chest), IMAGES[0])
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr(sys, "argv", list(map(str, [example, saved_ensemble / "member-0.onnx", chest, heat])))
    runpy.run_path(str(example))
    right = tiny.output(tiny.ensemble().members[0], torch.tensor(IMAGES[:1]))
    probabilities = list(map(float, capsys.readouterr().out.split()))
    assert probabilities == pytest.approx(torch.tensor(right.logits[0]).sigmoid().tolist(), abs=1e-3)
    drawn, own = cv2.imread(str(heat), cv2.IMREAD_GRAYSCALE), right.maps("cam", [0], [0])[0, 0]
    assert np.corrcoef(drawn.ravel(), cv2.resize(own, (64, 64)).ravel())[0, 1] > 0.999


def test_the_installation_without_torch_asks_for_the_same_versions():
    listed = (ROOT / "requirements-predict.txt").read_text().splitlines()[1:]
    assert set(listed) < set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
