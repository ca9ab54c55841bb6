"""Layers and losses. Images are `(N, C, ...)`, with one to three spatial axes."""

from symgraph.nn.activations import elu, gelu, leaky_relu, prelu, silu
from symgraph.nn.losses import binary_cross_entropy_with_logits, cross_entropy, one_hot
from symgraph.ops.arithmetic import relu
from symgraph.ops.maths import sigmoid, softplus
from symgraph.ops.softmax import log_softmax, logsumexp, softmax

__all__ = [
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "elu",
    "gelu",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "one_hot",
    "prelu",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]
