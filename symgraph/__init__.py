"""symgraph: define a graph, take its gradients, and compile it for the CPU or a GPU."""

import importlib as _importlib
import typing as _typing

from symgraph import nn, ops, optim, random
from symgraph.autodiff import custom_vjp, grad, hessian, jacobian, jvp, vjp
from symgraph.control import cond, scan, while_loop
from symgraph.graph import Check, Op, TensorType, Variable
from symgraph.graph.leaves import constant, matrix, scalar, shared, tensor, vector
from symgraph.graph.variable import METHODS as _METHODS
from symgraph.ops import *  # noqa: F403
from symgraph.ops.c_op import COp
from symgraph.ops.substitution import substitute

__version__ = "0.1.0"

newaxis = None

__all__ = [
    "COp",
    "Check",
    "Device",
    "DeviceArray",
    "Function",
    "Op",
    "Stream",
    "TensorType",
    "Variable",
    "check_grad",
    "compile",
    "cond",
    "constant",
    "custom_vjp",
    "data",
    "distributed",
    "draw",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "load",
    "load_weights",
    "match",
    "matrix",
    "newaxis",
    "nn",
    "optim",
    "pprint",
    "random",
    "rewrite",
    "save",
    "scalar",
    "scan",
    "shared",
    "substitute",
    "synchronize",
    "tensor",
    "vector",
    "vjp",
    "while_loop",
]
__all__ += ops.__all__


# The runtime and the compiler are imported on first use.
_LATER = {
    "Device": "runtime.device",
    "DeviceArray": "runtime.device_array",
    "Function": "runtime.function",
    "Stream": "runtime.streams",
    "check_grad": "gradient_check",
    "compile": "runtime.function",
    "data": "data",
    "distributed": "distributed",
    "draw": "inspection",
    "load": "storage",
    "load_weights": "storage",
    "match": "rewrites.users",
    "pprint": "inspection",
    "rewrite": "rewrites.users",
    "save": "storage",
    "synchronize": "runtime.device",
}

if _typing.TYPE_CHECKING:
    from symgraph import data, distributed
    from symgraph.gradient_check import check_grad
    from symgraph.inspection import draw, pprint
    from symgraph.rewrites.users import match, rewrite
    from symgraph.runtime.device import Device, synchronize
    from symgraph.runtime.device_array import DeviceArray
    from symgraph.runtime.function import Function, compile
    from symgraph.runtime.streams import Stream
    from symgraph.storage import load, load_weights, save
else:

    def __getattr__(name):
        if name not in _LATER:
            raise AttributeError(f"module 'symgraph' has no attribute {name!r}")
        module = _importlib.import_module(f"symgraph.{_LATER[name]}")
        return globals().setdefault(name, module if name == _LATER[name] else getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATER})


def _from_runtime(name: str) -> _typing.Callable[..., _typing.Any]:
    def stand_in(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        _importlib.import_module("symgraph.runtime.function")  # That replaces all the stand-ins.
        return _METHODS[name](*args, **kwargs)

    return stand_in


for _name in ("Device", "compile", "eval", "get_value", "gpu_of", "host_array", "set_value"):
    _METHODS.setdefault(_name, _from_runtime(_name))
