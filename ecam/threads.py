"""Work through many items on several threads, in order and in bounded memory."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from typing import TypeVar

import cv2
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

Item = TypeVar("Item")
Done = TypeVar("Done")

_MOST_THREADS = 16
_this_thread = threading.local()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def allowed_cores() -> int:
    """The usable ones, or fewer if OMP_NUM_THREADS says so."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(asked) if asked.isdecimal() and int(asked) else sys.maxsize)


def cores_of_thread() -> int:
    """How many the calling thread can use without taking them from the others of its `in_threads`."""
    return max(1, min(allowed_cores() // getattr(_this_thread, "at_work", 1), _MOST_THREADS))


def in_threads(
    work: Callable[[Sequence[Item]], Done],
    items: Sequence[Item],
    batch_size: int,
    doing: str,
    *,
    threads: int | None = None,
    start_thread: Callable[[], None] | None = None,
) -> Iterator[Done]:
    """Yield `work` of each batch, with only a few under way. A terminal shows a progress bar named `doing`."""
    threads = threads or min(usable_cores(), _MOST_THREADS)
    console, opencv_threads = Console(stderr=True), cv2.getNumThreads()
    columns = doing, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(doing, total=len(items))
    pending: deque[Future[Done]] = deque()

    def oldest() -> Done:
        done = pending.popleft().result()
        bar.advance(task, batch_size)
        return done

    def begin() -> None:
        _this_thread.at_work = min(threads, math.ceil(len(items) / batch_size))
        if start_thread:
            start_thread()

    cv2.setNumThreads(1)
    pool = ThreadPoolExecutor(threads, initializer=begin)
    try:
        with nullcontext() if bar.disable else bar:  # some releases of rich end a hidden bar with a line
            for start in range(0, len(items), batch_size):
                pending.append(pool.submit(work, items[start : start + batch_size]))
                if len(pending) > 2 * threads:
                    yield oldest()
            while pending:
                yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)
