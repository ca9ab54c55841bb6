"""symgraph: define a graph, take its gradients, and compile it for the CPU or a GPU."""

from typing import TYPE_CHECKING, Any

from symgraph import data, nn, ops, optim, random
from symgraph.autodiff import custom_vjp, grad, hessian, jacobian, jvp, vjp
from symgraph.control import cond, scan, while_loop
from symgraph.gradient_check import check_grad
from symgraph.graph import Check, Op, TensorType, Variable
from symgraph.graph.leaves import constant, matrix, scalar, shared, tensor, vector
from symgraph.ops import *  # noqa: F403
from symgraph.ops.c_op import COp
from symgraph.ops.substitution import substitute
from symgraph.runtime.device import Device, synchronize
from symgraph.runtime.device_array import DeviceArray
from symgraph.runtime.function import Function, compile
from symgraph.runtime.streams import Stream

if TYPE_CHECKING:
    from symgraph.inspection import pprint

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
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "matrix",
    "newaxis",
    "nn",
    "optim",
    "pprint",
    "random",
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


def __getattr__(name: str) -> Any:
    if name != "pprint":
        raise AttributeError(f"module 'symgraph' has no attribute {name!r}")
    from symgraph.inspection import pprint  # It needs the passes, which take long to import.

    return pprint


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
