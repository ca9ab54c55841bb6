"""Layers and losses. Images are `(N, C, ...)`, with one to three spatial axes."""

from symgraph.nn.activations import elu, gelu, leaky_relu, prelu, silu
from symgraph.nn.attention import attention
from symgraph.nn.conv import conv, conv_transpose
from symgraph.nn.ctc import ctc_greedy_decode, ctc_loss
from symgraph.nn.dropout import dropout
from symgraph.nn.embedding import embedding
from symgraph.nn.losses import binary_cross_entropy_with_logits, cross_entropy, one_hot, svm_loss
from symgraph.nn.norms import batch_norm, layer_norm
from symgraph.nn.pool import avg_pool, max_pool, max_unpool, sum_pool
from symgraph.nn.upsample import upsample
from symgraph.ops.arithmetic import relu
from symgraph.ops.maths import sigmoid, softplus
from symgraph.ops.segments import segment_sum
from symgraph.ops.softmax import log_softmax, logsumexp, softmax

__all__ = [
    "attention",
    "avg_pool",
    "batch_norm",
    "binary_cross_entropy_with_logits",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "ctc_greedy_decode",
    "ctc_loss",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "log_softmax",
    "logsumexp",
    "max_pool",
    "max_unpool",
    "one_hot",
    "prelu",
    "relu",
    "segment_sum",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "sum_pool",
    "svm_loss",
    "upsample",
]
