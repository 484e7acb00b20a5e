"""Small image files, written as scanners and cameras write them."""

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate

NAME, PATIENT_ID, BIRTH_DATE = "Quill^Zebedee", "MRN-884213", "19470229"


def scene(height=48, width=64):
    """A smooth 8-bit picture that spans 0 to 255 and has no symmetry."""
    y, x = np.mgrid[:height, :width]
    values = x / width + 2 * y / height + np.sin(x / 7) * np.cos(y / 9) / 2
    return np.rint(255 * (values - values.min()) / np.ptp(values)).astype(np.uint8)


def deepen(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)


def dicom(values, bits=None, syntax=uid.ExplicitVRLittleEndian, **tags):
    bits = bits or 8 * values.itemsize
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax if syntax != uid.RLELossless else uid.ExplicitVRLittleEndian
    dataset.update(
        {
            "SOPClassUID": uid.SecondaryCaptureImageStorage,
            "SOPInstanceUID": "1.2.3.4",
            "Modality": "DX",
            "PatientName": NAME,
            "PatientID": PATIENT_ID,
            "PatientBirthDate": BIRTH_DATE,
            "Rows": values.shape[0],
            "Columns": values.shape[1],
            "SamplesPerPixel": 1 if values.ndim == 2 else 3,
            "PhotometricInterpretation": "MONOCHROME2" if values.ndim == 2 else "RGB",
            "PlanarConfiguration": 0,
            "BitsAllocated": 8 * values.itemsize,
            "BitsStored": bits,
            "HighBit": bits - 1,
            "PixelRepresentation": int(values.dtype.kind == "i"),
        }
    )
    if syntax.is_compressed and syntax != uid.RLELossless:
        dataset.add_new("PixelData", "OB", encapsulate([compressed(values, bits, syntax)]))
    else:
        order = "<" if syntax.is_little_endian else ">"
        stored = values.astype(values.dtype.newbyteorder(order)).tobytes()
        dataset.add_new("PixelData", "OW" if values.itemsize > 1 else "OB", stored)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    dataset.update(tags)
    return dataset


def compressed(values, bits, syntax):
    if syntax in uid.JPEG2000TransferSyntaxes:
        return imagecodecs.jpeg2k_encode(values, codecformat="J2K", reversible=True, bitspersample=bits)
    unsigned = values.view(f"u{values.itemsize}") & (2**bits - 1)
    if syntax in uid.JPEGLSTransferSyntaxes:
        return imagecodecs.jpegls_encode(unsigned)
    if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
        return imagecodecs.jpeg8_encode(unsigned, lossless=True, predictor=1, bitspersample=bits)
    return imagecodecs.jpeg8_encode(unsigned, level=98, bitspersample=bits)


def save(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def lut(first, entries, bits):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", np.asarray(entries, "<u2").tobytes())
    return [item]
