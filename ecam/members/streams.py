"""Share the cores among threads, each of which reads, explains and writes its own batch."""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence

from ecam.threads import Done, Item, allowed_cores, in_threads

_MOST_STREAMS = 8  # more would queue for Python's lock
_this_thread = threading.local()


def batch_size_for(device: str) -> int:
    """A CPU is fastest while a batch's activations fit its cache."""
    return 2 if device.startswith("cpu") else 16


def current_streams() -> tuple[int, int]:
    """How many streams are at work along with the calling thread, and how many cores they share."""
    return getattr(_this_thread, "streams", None) or (1, _cores())


def give_torch_its_share() -> None:
    """Of the cores, if the calling thread is a stream and torch is in use."""
    if (torch := sys.modules.get("torch")) and hasattr(_this_thread, "streams"):
        streams, cores = _this_thread.streams
        torch.get_num_threads()  # torch's set-up for a new thread would undo the next line, so it goes first
        torch.set_num_threads(cores // streams)


def in_streams(
    work: Callable[[Sequence[Item]], Done], items: Sequence[Item], batch_size: int, doing: str = "Explaining"
) -> Iterator[Done]:
    """As `in_threads`, for work that runs networks.

    On a CPU, a core for each batch beats all cores on one batch: small layers need no hand-over between
    threads, and no core waits while a file is decoded. On a GPU, other streams decode while one computes.
    """
    cores, has_torch = _cores(), "torch" in sys.modules
    streams = max(1, min(cores, _MOST_STREAMS, math.ceil(len(items) / batch_size)))

    def start_stream() -> None:
        _this_thread.streams = streams, cores
        if has_torch:  # otherwise another stream may be halfway through importing it
            give_torch_its_share()

    try:
        yield from in_threads(work, items, batch_size, doing, threads=streams, start_thread=start_stream)
    finally:
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(cores)


def _cores() -> int:
    """As many as torch takes, or would take."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    return allowed_cores()
