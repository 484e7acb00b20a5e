"""What the benchmark works on: phantoms as 1024-pixel DICOM files, and ensembles with random weights."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import torch
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGBaseline8Bit, SecondaryCaptureImageStorage

from ecam.data.phantoms import phantom
from ecam.ensemble import storage
from ecam.ensemble.manifest import Manifest
from ecam.fusion.voting import FindingSpec, Voter
from ecam.images.reading import read_image, to_input
from ecam.members.anatomy import Focus
from ecam.members.kinds.fine_tuned import FineTuned
from ecam.members.kinds.frozen_head import FrozenHead
from ecam.members.staged import StagedMember
from ecam.training.overrides import composed
from ecam.training.recipes import fine_tuned_recipes, frozen_recipe
from ecam.training.settings import Settings

PAPER = ["+experiment=cardiomegaly", "method=paper", "pretrained=false"]
# Overrides, and the number of findings.
ENSEMBLES = {
    "paper": (PAPER, 1),
    "fourteen": (PAPER, 14),
    "default": (["+experiment=pneumonia", "+profile=cpu", "pretrained=false"], 1),
}


def write_dicoms(folder: Path, count: int) -> None:
    """JPEG baseline in a Secondary Capture, as RSNA's are."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    chests = [phantom(1024, random, lesion=True)[0] for _ in range(10)]
    for index in range(len(list(folder.iterdir())), count):
        pixels = np.roll(chests[index % 10], index // 10, 1)
        data = pydicom.Dataset()
        data.set_pixel_data(pixels, "MONOCHROME2", 8)
        data.SOPClassUID, data.Modality = SecondaryCaptureImageStorage, "CR"
        data.PixelData = encapsulate([bytes(imagecodecs.jpeg8_encode(pixels, level=90))])
        data.file_meta.TransferSyntaxUID = JPEGBaseline8Bit
        data.save_as(folder / f"{index:05d}.dcm", enforce_file_format=True)


def write_ensemble(folder: Path, kind: str, images: Path) -> None:
    """Every member votes for every finding, so each image needs all its maps, masks and boxes."""
    overrides, findings = ENSEMBLES[kind]
    settings, names = Settings.of(composed(overrides)), [f"f{n}" for n in range(findings)]
    chests = [read_image(file) for file in sorted(images.iterdir())[:2]]
    torch.manual_seed(0)
    frozen = frozen_recipe(settings, names)
    focus = {"focus": (Focus(),) * findings} if frozen else {}
    members: list[StagedMember] = [FrozenHead(frozen.spec.model_copy(update=focus))] if frozen else []
    members += [FineTuned(one.spec.model_copy(update=focus)) for one in fine_tuned_recipes(settings, names)]
    for member in members:
        for norm in member.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0  # one batch gives activations of the size that trained ones have
            elif isinstance(norm, torch.nn.LayerNorm):  # a scale of 1 and a shift of 0 would be left out
                torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
                torch.nn.init.uniform_(norm.bias, -0.1, 0.1)
        with torch.no_grad():
            member(
                member.prepare(torch.tensor(np.stack([to_input(one, member.spec.size) for one in chests])))
            )
    fusion, voters = settings.fusion.unfitted, (Voter(threshold=0),) * len(members)
    specs = [
        FindingSpec(name=f"f{n}", voters=voters, fusion=fusion, unfitted_fusion=fusion)
        for n in range(findings)
    ]
    manifest = Manifest(
        findings=tuple(specs), members=tuple(one.spec for one in members), cam=settings.cam.name
    )
    storage.save(folder, manifest, members, "")
