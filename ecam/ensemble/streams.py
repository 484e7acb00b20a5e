"""Work through batches on several threads, each of which reads, explains and writes its own."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import cv2
import torch

Item = TypeVar("Item")
Done = TypeVar("Done")

_MOST_STREAMS = 8  # more would queue for Python's lock


def batch_size_for(device: torch.device) -> int:
    """A CPU is fastest while a batch's activations fit its cache."""
    return 2 if device.type == "cpu" else 16


def in_streams(
    work: Callable[[Sequence[Item]], Done], items: Sequence[Item], batch_size: int
) -> Iterator[Done]:
    """Yield `work` of each batch, in order, with only a few batches under way.

    On a CPU, a core for each batch beats all cores on one batch: small layers need no hand-over between
    threads, and no core waits while a file is decoded. On a GPU, other streams decode while one computes.
    """
    batches = [items[start : start + batch_size] for start in range(0, len(items), batch_size)]
    cores, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    streams = max(1, min(cores, _MOST_STREAMS, len(batches)))

    def start_stream() -> None:
        torch.get_num_threads()  # torch's set-up for a new thread would undo the next line, so it goes first
        torch.set_num_threads(cores // streams)

    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(streams, initializer=start_stream)
    try:
        pending: deque[Future[Done]] = deque()
        for batch in batches:
            pending.append(pool.submit(work, batch))
            if len(pending) > 2 * streams:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
        cv2.setNumThreads(opencv_threads)
