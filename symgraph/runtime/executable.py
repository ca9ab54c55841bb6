"""A loaded native module: hands it arguments and wraps its results."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from symgraph.compiler.build import build_module, tuning_folder
from symgraph.compiler.function_graph import FunctionGraph
from symgraph.compiler.options import KERNELS, Options
from symgraph.compiler.toolchain import MODULE_LIBRARY
from symgraph.compiler.workers import Workers
from symgraph.graph import Variable
from symgraph.graph.origin import current_origin
from symgraph.runtime import native, shortcut
from symgraph.runtime.device import Device
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.gpu_arguments import GpuView, conformed, gpu_view, hold_foreign, host_array
from symgraph.runtime.profile import Profile, read_profile
from symgraph.runtime.python_ops import Callbacks
from symgraph.runtime.ranks import world
from symgraph.runtime.signature import about_argument, check_shapes, sizes_of_call
from symgraph.runtime.state import STATE, Permit


class Statistics(NamedTuple):
    """What a function has done so far."""

    calls: int = 0
    plans: int = 0  # Made, one for each new set of sizes.
    captures: int = 0  # Of CUDA graphs.
    replays: int = 0  # Of CUDA graphs.
    launches: int = 0  # Steps that ran outside a CUDA graph.
    arena_bytes: int = 0
    device_bytes: int = 0  # What all functions and arrays hold on the GPU, idle blocks included.
    peak_device_bytes: int = 0
    tunings: int = 0  # Operations whose algorithms were timed, as the cache had no choice yet.


class _Slots:
    """What one call at a time passes to C."""

    def __init__(self, graph: FunctionGraph) -> None:
        ffi = native.interface()
        self.arguments = ffi.new("sg_array[]", len(graph.arguments))
        self.results = ffi.new("sg_array[]", len(graph.results))
        self.call = ffi.new("uint64_t*")
        self.inputs = list(zip(graph.arguments, self.arguments, strict=True))
        self.outputs = list(zip((v.dtype for v in graph.results), self.results, strict=True))
        self.shapes: list[Any] = [None] * len(graph.arguments)


class Executable:
    _handle: Any = None

    def __init__(self, graph: FunctionGraph, options: Options, device: Device) -> None:
        with Workers() as pool:
            extension = pool.submit(shortcut.extension)
            pool.submit(device._wake)
            self.module = build_module(graph, options, device._target)
        self._extension = extension.result()
        self._graph, self._device = graph.adopting(self.module.adopted), device
        self.adopted = self.module.adopted
        self._ffi = ffi = native.interface()
        self._runtime = device._runtime(self.module.runtime)
        if self.module.has_openmp:
            native.start_openmp(self.module.folder / MODULE_LIBRARY)
        self.calls_back = bool(self.module.callbacks)
        self._callback = self._callback_for_python_ops() if self.calls_back else ffi.NULL
        self._handle = self._open(options)
        self.has_collectives = self.module.has_collectives
        if self.has_collectives:
            self._runtime.sg_join(self._handle, world().link)
        # No lock guards these: a callback could need it while its holder waits for the device.
        self._idle_slots = [_Slots(self._graph)]

    def __del__(self) -> None:
        # Not at exit, where another thread or a later exit handler may still be calling.
        if self._handle is not None:
            self._runtime.sg_close(self._handle)

    def _callback_for_python_ops(self) -> Any:
        nodes = self.module.callbacks
        if self._device.is_gpu:
            names = ", ".join(dict.fromkeys(f"{n.op.label} ({n.origin.place})" for n in nodes))
            place = current_origin("compile")
            message = (
                f"{names}: an op in Python runs on the host, so each call waits for the GPU and "
                "copies the op's operands to the host and back; a COp would stay on the GPU"
            )
            warnings.warn_explicit(message, UserWarning, place.file, place.line)
        serve = Callbacks(nodes, self.module.origins, self._device)
        return native.callback("int(int, int, sg_array*, int64_t*)", serve)

    def _open(self, options: Options) -> Any:
        ffi = self._ffi
        texts = [
            text for origin in self.module.origins for text in (origin.operation, origin.place)
        ]
        strings = [ffi.new("char[]", text.encode(errors="replace")) for text in texts]
        origins = ffi.new("char*[]", strings)
        tuning = ffi.new("char[]", os.fsencode(tuning_folder() if self._device.is_gpu else ""))
        given = {
            "device": self._device._ordinal,
            "allow_tf32": options.allows_tf32,
            "deterministic": bool(options.deterministic),
            "kernels": KERNELS.index(options.kernels),
            "limits_workspace": options.workspace_limit is not None,
            "workspace_limit": min(options.workspace_limit or 0, 2**63),
            "origins": origins,
            "origin_count": len(texts) // 2,
            "tuning_folder": tuning,
            "is_interrupted": native.signal_check(),
            "callback": self._callback,
        }
        handle = ffi.new("sg_function**")
        if self._runtime.sg_open(
            os.fsencode(self.module.folder), ffi.new("sg_options*", given), handle
        ):
            raise self._device._last_error()
        return handle[0]

    @property
    def statistics(self) -> Statistics:
        counts = self._ffi.new("sg_statistics*")
        self._runtime.sg_get_statistics(self._handle, counts)
        return Statistics(*(getattr(counts, name) for name in Statistics._fields))

    def bind(self) -> None:
        """Give the module the current storage of its shared variables, while writing `STATE`."""
        for index, variable in enumerate(self._graph.state):
            storage = STATE.move(variable, self._device)
            memory = storage._memory if self._device.is_gpu else native.address_of(storage)
            if self._runtime.sg_bind(self._handle, index, memory):
                raise self._device._last_error()

    def with_shortcut(
        self, call: Callable[..., Any], is_single: bool, permit: Permit | None
    ) -> Callable[..., Any]:
        """`call`, made native for arguments that need no conversion, given by position.

        It must do what `run` does for those, and keep this object alive. With a `permit`, it also
        takes all calls while that is revoked.
        """
        if self._extension is None:
            return call
        device, runtime, arguments = self._device, self._runtime, self._graph.arguments
        entry_points = runtime.sg_call_unlocking, runtime.sg_check_call, runtime.sg_release
        return self._extension.Shortcut(
            (device._ordinal, *map(native.as_integer, entry_points)),
            native.as_integer(self._handle),
            tuple(variable.dtype for variable in arguments),
            tuple(variable.dtype for variable in self._graph.results),
            tuple(map(self._may_be_on_gpu, range(len(arguments)))),
            device if device.is_gpu else None,
            DeviceArray,
            call,
            partial(_raise_error, device, arguments),
            is_single,
            permit,
        )

    def run(self, *values: Any) -> list[Any]:
        device = self._device
        runtime = device._runtime()  # Refuses a GPU in a forked process.
        try:
            slots = self._idle_slots.pop()
        except IndexError:
            slots = _Slots(self._graph)
        arrays = [self._pass(slots, position, value) for position, value in enumerate(values)]
        try:
            if runtime.sg_call(self._handle, slots.arguments, slots.results, slots.call):
                _raise_error(device, self._graph.arguments, arrays)
            return [self._wrap(dtype, slot, slots.call[0]) for dtype, slot in slots.outputs]
        finally:
            self._idle_slots.append(slots)
            if device.is_gpu:
                hold_foreign(arrays, device)

    def profile(self, values: Sequence[Any]) -> Profile:
        runtime, slots = self._device._runtime(), _Slots(self._graph)
        arrays = [self._pass(slots, position, value) for position, value in enumerate(values)]
        timings = self._ffi.new("sg_timings*")
        if runtime.sg_profile(self._handle, slots.arguments, timings):
            _raise_error(self._device, self._graph.arguments, arrays)
        self._device.synchronize()  # The last steps still read `arrays`.
        return read_profile(timings, self.module.origins)

    def _may_be_on_gpu(self, position: int) -> bool:
        return self._device.is_gpu and position not in self.module.arguments_on_host

    def _pass(self, slots: _Slots, position: int, value: Any) -> np.ndarray | GpuView:
        variable, slot = slots.inputs[position]
        is_ready = type(value) is np.ndarray and value.dtype == variable.dtype
        if not (is_ready and value.flags.c_contiguous and value.flags.aligned):
            try:
                value = self._convert(position, value)
            except Exception:
                with about_argument(position, variable):
                    raise
        slot.on_device = on_device = isinstance(value, GpuView)
        slot.data = (
            self._ffi.cast("void*", value.address) if on_device else self._ffi.from_buffer(value)
        )
        if value.shape != slots.shapes[position]:
            slots.shapes[position] = value.shape
            slot.rank = rank = len(value.shape)
            if rank == variable.ndim:
                slot.shape[0:rank] = value.shape
        return value

    def _convert(self, position: int, value: Any) -> np.ndarray | GpuView:
        device, dtype = self._device, self._graph.arguments[position].dtype
        can_stay = self._may_be_on_gpu(position)
        if can_stay and not isinstance(value, np.ndarray) and (view := gpu_view(value)):
            return conformed(view, dtype) if view.device is device else host_array(view, dtype)
        return host_array(value, dtype)

    def _wrap(self, dtype: np.dtype, slot: Any, call: int) -> np.ndarray | DeviceArray:
        shape = tuple(slot.shape[0 : slot.rank])
        if self._device.is_gpu:
            return DeviceArray(self._device, slot.data, shape, dtype, call)
        memory = self._device._owning(slot.data)
        return np.ndarray(shape, dtype, self._ffi.buffer(memory, math.prod(shape) * dtype.itemsize))


def _raise_error(device: Device, arguments: Sequence[Variable], arrays: Sequence[Any]) -> NoReturn:
    """For this thread's last call, which failed."""
    error = device._last_error()
    check_shapes(arguments, [np.shape(array) for array in arrays])  # It knows their names.
    is_ours = isinstance(error, MemoryError) and not error.__traceback__  # No op in Python's.
    if is_ours and (sizes := sizes_of_call(arguments, arrays)):
        raise MemoryError(f"{error}; {sizes}")
    raise error
