"""Keeps the next batch on its way while the present one is used."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from symgraph.data.converters import ConcatWithAsyncTransfer
from symgraph.data.conveyor import device_from
from symgraph.runtime.device import Device

_AHEAD = 2  # Batches: while one is uploaded, the next is stacked.


def prefetch(batches: Iterable[Sequence[Any]], device: Any, padding: Any = None) -> Iterator[Any]:
    """`concat_examples` of each batch, which is a list of examples.

    For a GPU, a thread takes the batches from `batches`, two ahead, and stacks and uploads them.
    An error is raised at its batch's turn.
    """
    found, remaining, convert = device_from(device), iter(batches), ConcatWithAsyncTransfer()
    if found is None or not found.is_gpu:  # A thread would only take a core from the steps.
        return (convert(batch, found, padding) for batch in remaining)
    return _in_background(remaining, found, padding, convert)


def _in_background(
    batches: Iterator[Sequence[Any]], device: Device, padding: Any, convert: ConcatWithAsyncTransfer
) -> Iterator[Any]:
    def start_next() -> Callable[[], Any] | None:
        for batch in batches:
            return convert._start(batch, device, padding)
        return None

    worker = ThreadPoolExecutor(1, "symgraph-prefetch")
    try:
        started = deque(worker.submit(start_next) for _ in range(_AHEAD))
        while finish := started.popleft().result():
            started.append(worker.submit(start_next))
            yield finish()
    finally:
        worker.shutdown(wait=False, cancel_futures=True)
