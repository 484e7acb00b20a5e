"""A graph that is damaged, or that reaches outside itself, is refused."""

import os
import re

import onnx
import pytest

import ecam
from ecam.members.graphs import graph as graphs
from tests import tiny
from tests.members.stored_graphs import opened, rewrite, save

pytestmark = pytest.mark.usefixtures("exporting")


def assert_refused_when_cut_short(folder, name, precision="float32"):
    os.truncate(folder / name, 1000)
    with pytest.raises(ecam.EcamError, match=f"{re.escape(name)} does not match its checksum"):
        opened(folder, precision)


def assert_refused_when_not_onnx(folder, name, precision="float32"):
    rewrite(folder, name, b"<net>OpenVINO's own format</net>")
    with pytest.raises(ecam.EcamError, match=f"{re.escape(name)}.*not ONNX"):
        opened(folder, precision)


@pytest.mark.usefixtures("with_int8")
def test_a_damaged_graph_in_int8_is_refused_by_name(tmp_path):
    folder = save(tmp_path, [tiny.member(size=128)])
    for precision in ("bfloat16", "float32"):
        assert_refused_when_cut_short(folder, "member-0.int8.onnx", precision)
    assert_refused_when_not_onnx(folder, "member-0.int8.onnx", "bfloat16")


@pytest.mark.usefixtures("with_int8")
def test_a_damaged_exact_graph_is_refused_although_only_odd_images_need_it(tmp_path):
    assert_refused_when_cut_short(save(tmp_path, [tiny.member(size=128)]), "member-0.onnx", "bfloat16")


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
    assert_refused_when_cut_short(folder, "member-1.onnx")
    assert_refused_when_not_onnx(folder, "member-1.onnx")


def test_damaged_weights_are_refused_although_the_graph_does_not_need_them(folder):
    assert_refused_when_cut_short(folder, "member-2.safetensors")
