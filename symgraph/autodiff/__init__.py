"""Derivatives of graphs, as graphs."""

from symgraph.autodiff.custom import custom_vjp
from symgraph.autodiff.jacobians import hessian, jacobian, jvp
from symgraph.autodiff.reverse import Gradient, expand_gradients, grad, vjp

__all__ = [
    "Gradient",
    "custom_vjp",
    "expand_gradients",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "vjp",
]
