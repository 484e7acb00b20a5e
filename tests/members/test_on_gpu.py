"""What only a real GPU can show. These tests skip without one."""

import numpy as np
import pytest
import torch

from ecam import EcamError, Ensemble
from ecam.commands.refit import refit
from ecam.data.settings import DataSettings
from ecam.members.contract import Inputs
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.fixture
def chest(phantoms):
    return next(phantoms.glob("test/lesion/*"))


def test_float32_is_not_rounded_to_tf32(chest):
    on_cpu, on_gpu = (tiny.ensemble(device=one).explain(chest)["lesion"] for one in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu.member_maps, on_cpu.member_maps, atol=1e-4)


def test_an_image_that_overflows_float16_gets_the_answer_of_float32(chest):
    loud = tiny.ensemble()
    tiny.amplify(loud.members[0], 1e7)
    exact = Ensemble(loud.manifest, loud.members, device="cpu", precision="float32").explain(chest)
    unmended = loud.members[0].runner("cuda", "float16")(Inputs({64: tiny.images(1, 64).numpy()}))
    assert not np.isfinite(unmended.logits).all()
    mended = Ensemble(loud.manifest, loud.members, device="cuda", precision="float16").explain(chest)
    assert mended["lesion"].probability == pytest.approx(exact["lesion"].probability, abs=0.02)


def test_a_full_memory_is_an_error_with_advice(chest):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        with pytest.raises(EcamError, match=r"memory.* is full"):
            large = tiny.member(size=2048, findings=["lesion"])
            manifest = tiny.ensemble(findings=["lesion"]).manifest
            manifest = manifest.model_copy(update={"members": (large.spec,) * 3})
            Ensemble(manifest, [large] * 3, device="cuda", precision="float32").explain(chest)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_what_a_gpu_trained_is_taught_there_and_answers_alike_on_a_cpu(phantoms, chest, tmp_path, exporting):
    run = tiny.trained(
        phantoms, tmp_path / "run", *tiny.GUIDED, "trainer.accelerator=auto", "trainer.precision=auto"
    )
    refit(run.ensemble, DataSettings(root=phantoms), tmp_path / "taught", teach=True)
    for folder in (run.ensemble, tmp_path / "taught"):
        assert len(list(folder.glob("*.onnx"))) == 2
        on_gpu, on_cpu = (
            Ensemble.load(folder, device=one).explain(chest, accept_unfamiliar=True)
            for one in ("auto", "cpu")
        )
        assert on_gpu["lesion"].probability == pytest.approx(on_cpu["lesion"].probability, abs=0.02)
