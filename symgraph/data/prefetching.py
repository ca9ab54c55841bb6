"""Keeps the next batch on its way while the present one is used."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any

from symgraph.data.converters import ConcatWithAsyncTransfer
from symgraph.data.conveyor import device_from
from symgraph.runtime.device import Device

_AHEAD = 3  # Batches: one is uploaded while the next is stacked, and one evens out their sizes.
_PATIENCE = 5  # Seconds to wait for the batch in the making, when the iterator is closed early.


def prefetch(batches: Iterable[Sequence[Any]], device: Any, padding: Any = None) -> Iterator[Any]:
    """`concat_examples` of each batch, which is a list of examples.

    For a GPU, a thread takes the batches from `batches`, three ahead, and stacks and uploads them.
    An error is raised at its batch's turn.
    """
    found, remaining, convert = device_from(device), iter(batches), ConcatWithAsyncTransfer()
    if found is None or not found.is_gpu:  # A thread would only take a core from the steps.
        return (convert(batch, found, padding) for batch in remaining)
    return _in_background(remaining, found, padding, convert)


def _in_background(
    batches: Iterator[Sequence[Any]], device: Device, padding: Any, convert: ConcatWithAsyncTransfer
) -> Iterator[Any]:
    started: SimpleQueue[Callable[[], Any] | BaseException | None] = SimpleQueue()
    room, is_closed = threading.Semaphore(_AHEAD - 1), threading.Event()

    def work() -> None:
        try:
            for batch in batches:
                started.put(convert._start(batch, device, padding))
                room.acquire()
                if is_closed.is_set():
                    break
            started.put(None)
        except BaseException as error:
            started.put(error)

    # A daemon, since `batches` may block for ever.
    worker = threading.Thread(target=work, name="symgraph-prefetch", daemon=True)
    worker.start()
    try:
        while (item := started.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item()
    finally:
        is_closed.set()
        room.release()
        if worker is not threading.current_thread() and not sys.is_finalizing():
            worker.join(_PATIENCE)  # So that the caller can go on with `batches`.
