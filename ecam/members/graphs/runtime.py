"""OpenVINO, without its telemetry. Nothing else in ecam imports it."""

import functools
import io
import sys
from typing import Any

import numpy as np

# Importing OpenVINO imports its converter, which reports that to Intel. OpenVINO does without it if it is missing.
_CONVERTER = "openvino.tools.ovc"


@functools.cache
def openvino() -> Any:
    hidden = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino.passes
    finally:
        if hidden:
            sys.modules.pop(_CONVERTER, None)
    # OpenVINO sets up its bridge to NumPy on first use, and hangs for good if two threads do that at once.
    openvino.Tensor(np.zeros(1, np.uint8))
    return openvino


@functools.cache
def core() -> Any:
    return openvino().Core()


def read_onnx(content: bytes) -> Any:
    """Left to itself, OpenVINO would guess the format, and make two more copies of the content."""
    try:
        return _onnx_reader().convert(_onnx_reader().load(io.BytesIO(content)))
    except Exception as error:  # the reader's own share no narrower type
        raise RuntimeError(error) from error


@functools.cache
def _onnx_reader() -> Any:
    return openvino().frontend.FrontEndManager().load_by_framework("onnx")
