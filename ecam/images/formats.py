"""Telling an image by its name or by its first bytes."""

import re

HEAD_BYTES = 512

# HEIC and AVIF are here so that they get an error line; without it they would be passed over in silence.
PICTURE_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".jp2", ".j2k"}
    | {".heic", ".heif", ".avif"}
)
IMAGE_SUFFIXES = PICTURE_SUFFIXES | {".dcm", ".dicom", ".dic", ".ima"}

_PICTURE = re.compile(
    rb"\x89PNG\r\n|\xff\xd8\xff|II[*+]\0|MM\0[*+]|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    re.DOTALL,
)
# With no preamble, a file starts at an element of group 2 or 8: a tag, then a VR or a short length.
_BARE_DICOM = re.compile(rb"DICM|[\x02\x08]\0.\0(?:[A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
# The storage classes of a DICOMDIR, presentation states, structured reports and documents.
_NO_PIXELS = re.compile(rb"1\.2\.840\.10008\.(?:1\.3\.10|5\.1\.4\.1\.1\.(?:11|88|104)\.)")


def suffix_of(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return (dot + suffix).lower()


def is_dicom(head: bytes) -> bool:
    """Ask this first: a DICOM preamble may start like a TIFF."""
    return head[128:132] == b"DICM" or _BARE_DICOM.match(head) is not None


def is_picture(head: bytes) -> bool:
    return _PICTURE.match(head) is not None


def is_image(head: bytes) -> bool:
    return _NO_PIXELS.search(head) is None if is_dicom(head) else is_picture(head)
