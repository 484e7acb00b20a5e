"""Small DICOM radiographs to write objects for."""

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset, config, uid
from pydicom.datadict import dictionary_VR

SHAPE = (51, 67)  # a frame of single bits does not end on a byte


def write_source(path, *, bare=False, **changes):
    """A change to None removes the attribute. A bare file has no preamble and no file meta."""
    values = {
        "SpecificCharacterSet": "ISO_IR 100",
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        **{f"{level}InstanceUID": uid.generate_uid() for level in ("SOP", "Series", "Study")},
        **{
            "PatientName": "Müller^Jörg",
            "PatientID": "00417",
            "PatientBirthDate": "19700203",
            "PatientSex": "M",
        },
        **{"StudyDate": "20200101", "StudyTime": "101500", "StudyID": "7", "AccessionNumber": "A12"},
        **{"Modality": "CR", "PatientOrientation": ["L", "F"], "PhotometricInterpretation": "MONOCHROME2"},
        **{"Rows": SHAPE[0], "Columns": SHAPE[1], "SamplesPerPixel": 1, "PixelRepresentation": 0},
        **{"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11},
    } | changes
    source = Dataset()
    for keyword, value in values.items():
        if value is not None:
            source.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    source.PixelData = np.arange(SHAPE[0] * SHAPE[1], dtype="<u2").tobytes()
    if not bare:
        source.file_meta = FileMetaDataset()
        source.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
        source.preamble = bytes(128)
    source.save_as(path, implicit_vr=True)
    return source
