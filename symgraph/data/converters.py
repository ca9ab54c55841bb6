"""Functions that turn a list of examples into a batch on a device."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symgraph.data.conveyor import Conveyor, device_from
from symgraph.data.stacking import stacks
from symgraph.runtime.device import Device
from symgraph.runtime.gpu_arguments import gpu_of
from symgraph.runtime.streams import Stream


def to_device(device: Any, x: Any) -> Any:
    """`x` on a device. None leaves it alone; a negative number is the CPU, any other that GPU."""
    found = device_from(device)
    return x if found is None else found.send(x)


def converter() -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a function of `(batch, device)`, so that it receives a `Device` or None."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def convert(batch: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
            return function(batch, device_from(device), *args, **kwargs)

        return convert

    return decorate


@converter()
def concat_examples(batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
    """Stack each field of the examples, which are arrays, tuples or dicts, on a new first axis.

    With `padding`, one value or one for each field, every axis grows to the batch's largest.
    With no device, a field stays where the first example has it.
    """
    fields, assemble = stacks(batch, padding)
    return assemble(
        [
            to_device(
                device or gpu_of(batch[0] if key is None else batch[0][key]), stack.to_numpy()
            )
            for key, stack in fields.items()
        ]
    )


class ConcatWithAsyncTransfer:
    """`concat_examples`, with the uploads on `stream` so that they run beside earlier steps.

    Functions wait for an upload, and memory is reused only after they have read it. If another
    library uses the batches, name its stream as `compute_stream` to have the same for it.
    """

    def __init__(self, stream: Any = None, compute_stream: Any = None) -> None:
        self._stream = stream
        self._compute_stream = compute_stream
        self._copy_streams: dict[Device, Stream] = {}
        self._conveyors: dict[tuple[Device, Any], Conveyor] = {}

    def __call__(self, batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
        return self._start(batch, device_from(device), padding)()

    def _start(
        self, batch: Sequence[Any], device: Device | None, padding: Any
    ) -> Callable[[], Any]:
        """Start the uploads. Returns a function that orders the steps after them."""
        if device is None or not device.is_gpu:
            finished = concat_examples(batch, device, padding)
            return lambda: finished
        fields, assemble = stacks(batch, padding)
        uploads = [self._conveyor(device, key)._send_stack(stack) for key, stack in fields.items()]
        consumer = None if self._compute_stream is None else Stream(device, self._compute_stream)
        return lambda: assemble([upload.arrived(False, consumer) for upload in uploads])

    def _conveyor(self, device: Device, field: Any) -> Conveyor:
        if device not in self._copy_streams:
            self._copy_streams[device] = Stream(device, self._stream)
        if (device, field) not in self._conveyors:
            self._conveyors[device, field] = Conveyor(device, self._copy_streams[device])
        return self._conveyors[device, field]
