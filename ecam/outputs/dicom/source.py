"""What new objects take from their source image, made valid whatever the source holds.

highdicom copies a source's faults, needs attributes that anonymisers remove, and quotes patients' names in
its warnings. So objects are built on a blank stand-in, and only then given the source's patient and study.
"""

import hashlib
import re
import uuid
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pydicom
from pydicom import DataElement, Dataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.config import IGNORE
from pydicom.datadict import dictionary_VR
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import PN_DELIMS, TEXT_VR_DELIMS

from ecam.outputs.dicom.vocabulary import long_string

# Every object has these, if need be empty.
_REQUIRED = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_OPTIONAL = ("IssuerOfPatientID", "PatientAge", "StudyDescription")
_OF_IMAGE = (
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "NumberOfFrames"),
    *("PatientOrientation", "BurnedInAnnotation", "LossyImageCompression"),
)
_PATTERNS = {
    "PatientSex": r"[MFO]",
    "PatientAge": r"\d{3}[DWMY]",
    "StudyTime": r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?",
    "PatientOrientation": r"([APRLHF]{1,3})\\(?!\1$)[APRLHF]{1,3}",
}


@dataclass(frozen=True)
class Source:
    stand_in: Dataset
    values: dict[str, str]  # by keyword; empty where the source has nothing usable
    frames: int

    def adopt(self, made: Dataset) -> None:
        """Move an object that was built on the stand-in into the source's study."""
        for keyword in (*_REQUIRED, *_OPTIONAL):
            if keyword in _REQUIRED or self.values[keyword]:
                made.add(_element(keyword, self.values[keyword]))
        uids = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
        real = {self.stand_in[keyword].value: self.values[keyword] for keyword in uids}

        def replace(dataset: Dataset, element: DataElement) -> None:
            if element.keyword == "ReferencedSOPClassUID":
                dataset.add(_element(element.keyword, self.values["SOPClassUID"]))
            elif element.VR == "UI" and element.value in real:
                dataset.add(_element(element.keyword, real[element.value]))

        made.walk(replace)


def read_source(path: Path) -> Source:
    header = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    values = {
        keyword: _repaired(keyword, _text(header, keyword))
        for keyword in (*_REQUIRED, *_OPTIONAL, *_OF_IMAGE)
    }
    values["SOPClassUID"] = (
        values["SOPClassUID"]
        or _text(header.file_meta, "MediaStorageSOPClassUID")
        or SecondaryCaptureImageStorage
    )
    # Missing UIDs are derived from the file, so that its objects land in the same study at every run.
    values["SOPInstanceUID"] = (
        values["SOPInstanceUID"]
        or _text(header.file_meta, "MediaStorageSOPInstanceUID")
        or _derived_uid(hashlib.sha256(path.read_bytes()).hexdigest())
    )
    for missing, known in (
        ("SeriesInstanceUID", "SOPInstanceUID"),
        ("StudyInstanceUID", "SeriesInstanceUID"),
    ):
        values[missing] = values[missing] or _derived_uid(values[known])

    stand_in = Dataset()
    for keyword in _REQUIRED:
        stand_in.add(_element(keyword, ""))
    stand_in.SOPClassUID = SecondaryCaptureImageStorage
    stand_in.Modality = "OT"
    stand_in.StudyInstanceUID, stand_in.SeriesInstanceUID = generate_uid(None), generate_uid(None)
    stand_in.SOPInstanceUID = generate_uid(None)
    stand_in.Rows, stand_in.Columns = header.Rows, header.Columns
    stand_in.LossyImageCompression = "01" if values["LossyImageCompression"] == "01" else "00"
    return Source(stand_in, values, int(values["NumberOfFrames"] or 1))


def _text(header: Dataset, keyword: str) -> str:
    """Decoded from the stored bytes, because pydicom's conversion prints any value that it finds invalid."""
    element = header.get_item(keyword)
    if element is None or not element.value:
        return ""
    if not isinstance(element.value, bytes):
        return str(element.value)
    delimiters = PN_DELIMS | {ord("=")} if dictionary_VR(keyword) == "PN" else TEXT_VR_DELIMS
    encodings = convert_encodings(header.get("SpecificCharacterSet"))
    return decode_bytes(element.value, encodings, delimiters).strip("\0 ")


def _repaired(keyword: str, text: str) -> str:
    """A valid form of the value, or nothing. The patient's ID and UIDs stay: archives file by them."""
    kind = dictionary_VR(keyword)
    if keyword == "PatientAge" and (age := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", text.upper())):
        text = age[1].zfill(3) + (age[2] or "Y")
    if keyword == "PatientSex":
        text = {"MALE": "M", "FEMALE": "F"}.get(text.upper(), text.upper())
    if kind == "TM":
        text = text.replace(":", "")
    if keyword in _PATTERNS:
        return text if re.fullmatch(_PATTERNS[keyword], text) else ""
    if kind == "DA":
        try:
            day = date.fromisoformat(text.replace(".", ""))
        except ValueError:
            return ""
        return f"{day:%Y%m%d}" if 1000 <= day.year < 3000 else ""
    if kind == "PN":
        forms = ("^".join(form.split("^")[:5]) for form in text.split("=")[:3])
        return long_string("=".join(forms))
    if kind == "SH":  # an identifier cut short could be another study's
        return text if text == long_string(text, 16) else ""
    return long_string(text) if kind == "LO" and keyword != "PatientID" else text


def _derived_uid(seed: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, seed).int}"


def _element(keyword: str, value: str) -> DataElement:
    return DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE)
