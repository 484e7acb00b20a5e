"""Members as ONNX graphs. Each export takes a second, so most tests share those of `saved_ensemble`."""

import runpy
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
from ecam.members.contract import REFERENCE_MAP, Inputs
from ecam.members.graphs import graph as graphs
from tests import tiny
from tests.members.stored_graphs import assert_answers_alike, opened, save

pytestmark = pytest.mark.usefixtures("exporting")

ROOT = Path(__file__).parents[2]
IMAGES = tiny.images(3, 64).numpy()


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
