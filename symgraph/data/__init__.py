"""From lists of examples to batches on a device."""

from symgraph.data.converters import ConcatWithAsyncTransfer, concat_examples, converter, to_device
from symgraph.data.conveyor import Conveyor
from symgraph.data.prefetching import prefetch

__all__ = [
    "ConcatWithAsyncTransfer",
    "Conveyor",
    "concat_examples",
    "converter",
    "prefetch",
    "to_device",
]
