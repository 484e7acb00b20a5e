import shutil

import pytest
import torch

from ecam.members.graphs import providing
from tests import tiny
from tests.members.stored_graphs import save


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
