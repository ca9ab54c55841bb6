"""Derivatives of graphs, as graphs."""

from symgraph.autodiff.reverse import Gradient, expand_gradients, grad, vjp

__all__ = ["Gradient", "expand_gradients", "grad", "vjp"]
