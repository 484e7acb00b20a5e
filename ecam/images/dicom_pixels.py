"""A DICOM file's stored values, from any transfer syntax."""

import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, get_decoder

from ecam.errors import ImageError
from ecam.images import limits
from ecam.images.dicom_file import TRUNCATED
from ecam.images.levels import to_grey
from ecam.images.outliers import OUTLIER_SHARE
from ecam.threads import cores_of_thread

_MULTI_FRAME = "the file is multi-frame; export each radiograph as a file of its own"
_MISMATCH = "the file is damaged: its pixel data and its header give different sizes"
_JPEG_FAMILY = {*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes}


def stored_values(dataset: Dataset) -> NDArray:
    """(rows, columns) integers, with their sign. Colour becomes grey."""
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ImageError(_MULTI_FRAME)
    if not (dataset.get("Rows") and dataset.get("Columns") and dataset.PixelData):
        raise ImageError("the image is empty: it has no pixels")
    limits.check_pixels(dataset.Columns, dataset.Rows)
    _complete(dataset)
    limits.check_bytes(_frame_bytes(dataset))

    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in _JPEG_FAMILY:
        values = _decompress(dataset, syntax)
    elif syntax == uid.RLELossless or syntax in uid.UncompressedTransferSyntaxes:
        values = _unpack(dataset, syntax)
    else:
        name = syntax.name if syntax.name != syntax else "a private transfer syntax"
        raise ImageError(f"the pixels are compressed with {name}, which ecam cannot decode")
    if values.shape[:2] != (dataset.Rows, dataset.Columns):
        raise ImageError(_MISMATCH)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)
        dataset.BitsStored = 8 * values.itemsize
    return to_grey(values)


def _complete(dataset: Dataset) -> None:
    """Fill in the elements that careless writers leave out and that have only one sensible value."""
    defaults = {
        "SamplesPerPixel": 1,
        "PixelRepresentation": 0,
        "PlanarConfiguration": 0,
        "BitsStored": dataset.BitsAllocated,
    }
    for keyword, value in defaults.items():
        if dataset.get(keyword) is None:
            setattr(dataset, keyword, value)
    if not dataset.get("PhotometricInterpretation"):
        raise ImageError("the header has no PhotometricInterpretation, so black cannot be told from white")


def _frame_bytes(dataset: Dataset) -> int:
    samples = 2 if dataset.PhotometricInterpretation == "YBR_FULL_422" else dataset.SamplesPerPixel
    return dataset.Rows * dataset.Columns * samples * dataset.BitsAllocated // 8


def _unpack(dataset: Dataset, syntax: uid.UID) -> NDArray:
    if syntax != uid.RLELossless:
        if len(dataset.PixelData) < _frame_bytes(dataset):
            raise ImageError(TRUNCATED)
        if len(dataset.PixelData) >= 2 * _frame_bytes(dataset) > 2:
            raise ImageError(_MULTI_FRAME)
    options: dict[str, Any] = {"correct_unused_bits": False}  # pydicom disregards HighBit
    values, _ = get_decoder(syntax).as_array(dataset, index=0, **options)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return _keep_stored_bits(_shifted_down(values, dataset), dataset)


def _decompress(dataset: Dataset, syntax: uid.UID) -> NDArray:
    frame, *others = generate_frames(dataset.PixelData, number_of_frames=1)
    if others:
        raise ImageError(_MULTI_FRAME)
    is_jpeg_2000 = syntax in uid.JPEG2000TransferSyntaxes
    # Decoders fill the rest of a cut-off stream with grey, and do not complain. A whole stream has
    # its end marker after the start of its last scan.
    if frame.rfind(b"\xff\xd9") <= frame.rfind(b"\xff\x93" if is_jpeg_2000 else b"\xff\xda"):
        raise ImageError(TRUNCATED)
    # A stream that claims more pixels than the header does will not fit in here.
    room: Any = np.empty(dataset.Rows * dataset.Columns * dataset.SamplesPerPixel * 2, np.uint8).data
    photometric = dataset.PhotometricInterpretation
    if is_jpeg_2000:
        right, bottom, left, top = struct.unpack_from(">4I", frame, frame.index(b"\xff\x4f\xff\x51") + 8)
        if (bottom - top, right - left) != (dataset.Rows, dataset.Columns):
            raise ImageError(_MISMATCH)
        values = imagecodecs.jpeg2k_decode(frame, numthreads=cores_of_thread())
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(frame, out=room)
    else:
        # Without a JFIF segment, only the header says that the components are not luma and chroma.
        space = "RGB" if photometric == "RGB" and frame[6:10] != b"JFIF" else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space, out=room)
    if values.ndim == 3 and photometric == "YBR_FULL" and syntax not in uid.JPEGTransferSyntaxes:
        values = values[..., 0]
    sign_agrees = (values.dtype.kind == "i") == bool(dataset.PixelRepresentation)
    if sign_agrees and syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
        return values  # lossy streams overshoot the stored bits, and cannot hold an overlay
    values = _shifted_down(values, dataset)
    kept = _keep_stored_bits(values, dataset)
    return values if sign_agrees and _wraps_round(values, kept, dataset.BitsStored) else kept


def _wraps_round(values: NDArray, kept: NDArray, bits: int) -> bool:
    """Whether the dropped bits were the image's own, so that it now leaps from white to black.

    A stream may be deeper than its header says. Dropping an overlay's bits adds no such leaps.
    """
    if np.array_equal(values, kept):
        return False
    before, after = (
        np.abs(np.diff(one.astype(np.int32), axis=1)) > 2 ** (bits - 1) for one in (values, kept)
    )
    return bool(after.sum() > before.sum())


def _shifted_down(values: NDArray, dataset: Dataset) -> NDArray:
    """Drop the spare bits below the stored ones, unless HighBit is wrong and the image is in the low bits."""
    spare = min((dataset.get("HighBit") or 0) + 1, 8 * values.itemsize) - dataset.BitsStored
    if spare <= 0:
        return values
    uses_low_bits = np.mean(values & (2**spare - 1) != 0) > OUTLIER_SHARE
    uses_high_bits = (
        np.mean(_keep_stored_bits(values, dataset) != _with_sign(values, dataset)) > OUTLIER_SHARE
    )
    return values if uses_low_bits and not uses_high_bits else values >> spare


def _with_sign(values: NDArray, dataset: Dataset) -> NDArray:
    return values.view(f"{'i' if dataset.PixelRepresentation else 'u'}{values.itemsize}")


def _keep_stored_bits(values: NDArray, dataset: Dataset) -> NDArray:
    """Drop the unused high bits, where old files keep overlays, and extend the sign."""
    values = _with_sign(values, dataset)
    unused = 8 * values.itemsize - dataset.BitsStored
    return (values << unused) >> unused if unused > 0 else values
