import shutil

import numpy as np
import pytest
import torch

from ecam.members.graphs import providing, quantising
from ecam.members.graphs.calibrating import varied_phantoms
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
def saved_without_graphs(tmp_path, monkeypatch):
    """Call it with a member. The cache is empty, so opening the folder exports."""

    def saved(member):
        with monkeypatch.context() as patch:
            patch.setenv("ECAM_EXPORT", "0")
            save(tmp_path / "plain", [member])
        assert not list(tmp_path.glob("plain/*.onnx"))
        return tmp_path / "plain"

    monkeypatch.setenv("ECAM_CACHE", str(tmp_path / "cache"))
    return saved


@pytest.fixture
def without_graph(saved_without_graphs):
    return saved_without_graphs(tiny.member(stride=8))


@pytest.fixture
def usual_and_odd(monkeypatch):
    """Two images, of which the second outgrows the 8 bits of any graph that is rounded from now on.

    Phantoms with next to no contrast stand in for a network that an odd image excites.
    """
    faint = (varied_phantoms(128, 8, seed=0) // 16 + 110).astype(np.uint8)
    monkeypatch.setattr(quantising, "varied_phantoms", lambda *_, **__: faint)
    monkeypatch.setattr(quantising, "_MOST_ERROR", np.inf)
    stripes = np.broadcast_to(np.arange(128) // 4 % 2 * 255, (128, 128)).astype(np.uint8)
    return np.stack([faint[0], stripes])
