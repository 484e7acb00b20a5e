"""A real archive accepts the objects."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ecam.outputs.dicom.objects import write_dicom
from tests.outputs.dicom.made_sources import SHAPE, write_source
from tests.outputs.made_results import located, result_of

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_orthanc_files_the_objects_under_the_sources_study(tmp_path):
    if not (orthanc := shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")):
        pytest.skip("Orthanc is not installed")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("unshare cannot make the network namespace that keeps Orthanc on loopback")

    files = []
    sources = [{}, {"PatientID": "Ö 1", "PatientAge": "51"}, {"PatientID": None, "PatientName": None}]
    for number, changes in enumerate(sources):
        source = tmp_path / f"{number}.dcm"
        write_source(source, **changes)
        files += [
            source,
            *write_dicom(result_of(located(shape=SHAPE), shape=SHAPE), source, tmp_path, source.stem),
        ]
    command = [*ISOLATED, sys.executable, Path(__file__).with_name("archive.py"), orthanc, *files]
    answers = json.loads(subprocess.check_output(command, cwd=tmp_path))

    assert [stored["Status"] for stored in answers["stored"]] == ["Success"] * 12
    for source in answers["stored"][::4]:
        series = [each for each in answers["series"] if each["ParentStudy"] == source["ParentStudy"]]
        assert sorted(each["MainDicomTags"]["Modality"] for each in series) == ["CR", "OT", "SEG", "SR"]
