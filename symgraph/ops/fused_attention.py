"""Attention as a GPU runs it in half precision, without storing the scores.

Arrays are (N, T, heads, width), which is how a dense layer leaves them.
"""

from typing import ClassVar

from symgraph.graph import TensorType, dtypes
from symgraph.graph.records import record
from symgraph.ops.c_op import C_CODE, COp


@record
class Fused(COp):
    """The last inputs are q, k, v and perhaps a bias, which samples and heads may share."""

    causal: bool
    packed: bool  # Whether q, k and v are one array, given three times, with a third for each.
    has_bias: bool

    libraries: ClassVar = {"cuda": ["cudnn"]}
    capturable = True
    concurrent = True


@record
class FusedAttention(Fused):
    """Gives the result, and as (N, heads, T) the logarithm of each softmax's denominator."""

    files: ClassVar = {"cuda": C_CODE / "dnn_attention.c"}

    def infer(
        self, q: TensorType, k: TensorType, v: TensorType, *_: TensorType
    ) -> list[TensorType]:
        samples, queries, stored_heads, _width = q.shape
        heads = stored_heads // 3 if self.packed else stored_heads
        return [
            TensorType((samples, queries, heads, v.shape[3]), q.dtype),
            TensorType((samples, heads, queries), dtypes.FLOAT32),
        ]


@record
class FusedAttentionGradient(Fused):
    """The first inputs are the seed and both outputs. It gives the gradient by each array."""

    files: ClassVar = {"cuda": C_CODE / "dnn_attention_grad.c"}

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return list(inputs[3:4] if self.packed else inputs[3:6])
