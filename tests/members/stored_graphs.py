"""Helpers for the tests of members that are stored with graphs."""

import hashlib
import json

import numpy as np

from ecam.ensemble import storage
from ecam.ensemble.manifest import Manifest
from ecam.fusion.presets import fusion_named
from ecam.members.contract import Inputs
from tests import tiny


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


def is_in_int8(graph):
    return any(node.get_type_name() == "FakeQuantize" for node in graph._trunk._model.get_ordered_ops())
