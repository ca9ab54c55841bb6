"""Layer and batch normalization."""

from collections.abc import Iterable
from typing import Any

from symgraph import ops
from symgraph.graph import Check, Op, TensorType, Variable, as_variable, operation, sizes
from symgraph.graph.records import record
from symgraph.graph.types import size_values
from symgraph.nn.arguments import widened
from symgraph.ops.broadcast import shaped_as, spread_like, without
from symgraph.ops.cast import converted
from symgraph.ops.sizes import count_of


@operation
def layer_norm(x: Any, scale: Any, bias: Any, *, eps: float = 1e-5) -> Variable:
    """Standardize over as many last axes as `scale` has, then scale and shift."""
    x, scale, bias = ops.promoted(x, scale, bias)
    if not 1 <= scale.ndim <= x.ndim:
        raise ValueError("scale must have the shape of one or more last axes")
    axes = tuple(range(x.ndim - scale.ndim, x.ndim))
    message = "scale and bias must have the shape of the last axes"
    scale, bias = (widened(shaped_as(v, x.shape[axes[0] :], message)) for v in (scale, bias))
    wide = widened(x)
    deviations = wide - wide.mean(axes, keepdims=True)
    variance = ops.square(deviations).mean(axes, keepdims=True)
    return converted(deviations * (1 / ops.sqrt(variance + eps)) * scale + bias, x.dtype)


@record
class SampleCount(Op):
    """The number of values in a channel, as a size, checked to be enough for a variance."""

    array_inputs = 0

    def infer(self, count: TensorType) -> TensorType:
        return count

    def checks(self, operand: TensorType) -> Iterable[Check]:
        [count] = size_values([operand])
        message = "training needs more than one value in each channel"
        yield Check.at_least(sizes.maximum(count - 1, 1 - count), 1, message)


@operation
def batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    var: Any,
    *,
    training: bool,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> tuple[Variable, Variable, Variable]:
    """Standardize each channel on axis 1, then scale and shift. Also gives the next `mean`, `var`.

    Training uses the batch's statistics, and moves the running ones toward its mean and unbiased
    variance. Otherwise the running ones are used and stay as they are, as for an empty batch.
    """
    x, scale, bias = ops.promoted(x, scale, bias)
    mean, var = as_variable(mean), as_variable(var)
    if x.ndim < 2:
        raise ValueError("the input must be (N, C, ...)")
    message = "scale, bias, mean and var must have one value for each channel"
    scale, bias, old_mean, old_var = (
        widened(shaped_as(v, x.shape[1:2], message)) for v in (scale, bias, mean, var)
    )
    wide, axes = widened(x), without(range(x.ndim), [1])

    def spread(of_channels: Variable) -> Variable:
        return spread_like(converted(of_channels, wide.dtype), axes, wide)

    if training:
        count = SampleCount()(count_of(x, axes))
        batch_mean = wide.sum(axes) / ops.maximum(count, 1)
        deviations = wide - spread(batch_mean)
        squares = ops.square(deviations).sum(axes)
        variance = squares / ops.maximum(count, 1)

        def moved(old: Variable, target: Variable) -> Variable:
            return ops.where(count > 0, (1 - momentum) * old + momentum * target, old)

        mean = converted(moved(old_mean, batch_mean), mean.dtype)
        var = converted(moved(old_var, squares / (count - 1)), var.dtype)
    else:
        deviations, variance = wide - spread(old_mean), old_var
    y = deviations * spread(scale / ops.sqrt(variance + eps)) + spread(bias)
    return converted(y, x.dtype), mean, var
