"""The table of ops. Each entry is an expression that means the same in NumPy and in symgraph.

`at(x)` stands for `x.at`. Expressions are separated by semicolons or line ends.
"""

import re
from dataclasses import dataclass

from tests.ops.operands import (
    DTYPES,
    FLOATS,
    Operand,
    always,
    between,
    edges,
    first_of_pair,
    near_one,
    second_of_pair,
    with_specials,
)


@dataclass(frozen=True)
class Family:
    """Expressions over common operands, and the sizes to try. The first sizes are small."""

    operands: dict
    sizes: list
    text: str
    dtypes: tuple = DTYPES
    # Whether native code is built for each dtype. Otherwise the expressions take them in turn.
    native_for_each_dtype: bool = False
    # Whether results are held to their own size and sign, or to the size of the terms behind them.
    is_pointwise: bool = False
    has_gradients: bool = True

    @property
    def expressions(self):
        return [entry.strip() for entry in re.split(r"[;\n]", self.text) if entry.strip()]


def sizes(letters, *rows):
    return [dict(zip(letters, row, strict=True)) for row in rows]


PAIRS = {"a": Operand("n", first_of_pair), "b": Operand("n", second_of_pair)}
ARRAYS = {
    "s": Operand(""),
    "v": Operand("n"),
    "u": Operand("m"),
    "x": Operand("mn"),
    "y": Operand("mn"),
    "t": Operand("kmn"),
    "row": Operand("1n"),
    "column": Operand("m1"),
}
INDICES = {
    "i": Operand("p", between(-3, 3), "int64"),
    "j": Operand("p", between(0, 2), "uint8"),
    "ii": Operand("p1", between(-2, 2), "int32"),
    "one": Operand("", always(1), "int32"),
    "back": Operand("", always(-2), "int64"),
    "w": Operand("p"),
    "rows": Operand("pn"),
}
SMALL = sizes("kmnp", (2, 3, 4, 5), (5, 7, 33, 70))
WITH_EMPTY = [*SMALL, *sizes("kmnp", (1, 1, 1, 1), (2, 0, 3, 0), (2, 3, 0, 0))]

TABLE = {
    "elementwise": Family(
        {**PAIRS, "count": Operand("n", between(0, 70)), "s": Operand("", always(3))},
        sizes("n", [12], [29 * 29], [0]),
        """
        add(a, b); subtract(a, b); multiply(a, b); divide(a, b); floor_divide(a, b)
        remainder(a, b); fmod(a, b); negative(a); positive(a); absolute(a); fabs(a); sign(a)
        copysign(a, b); heaviside(a, b); square(a); reciprocal(where(a == 0, s, a))
        floor(a); ceil(a); trunc(a); rint(a); round(a); nan_to_num(a); relu(a)
        maximum(a, b); minimum(a, b); fmax(a, b); fmin(a, b); clip(a, b, s); clip(a, 1, 7)
        equal(a, b); not_equal(a, b); less(a, b); less_equal(a, b); greater(a, b)
        greater_equal(a, b); isnan(a); isinf(a); isfinite(a); signbit(a); isclose(a, b)
        logical_and(a, b); logical_or(a, b); logical_xor(a, b); logical_not(a); where(a, b, s)
        bitwise_and(a, b); bitwise_or(a, b); bitwise_xor(a, b); invert(a)
        left_shift(a, b); right_shift(a, b); gcd(a, b); lcm(a, b); power(a, count)
        astype(a, bool); astype(a, 'float16'); astype(a, 'float32'); astype(a, 'float64')
        astype(count, 'int8'); astype(count, 'uint64')
        """,
        native_for_each_dtype=True,
        is_pointwise=True,
    ),
    "maths": Family(
        PAIRS,
        sizes("n", [12], [29 * 29]),
        """
        sqrt(a); cbrt(a); exp(a); exp2(a); expm1(a); log(a); log2(a); log10(a); log1p(a)
        sin(a); cos(a); tan(a); arcsin(a); arccos(a); arctan(a); arctan2(a, b); hypot(a, b)
        sinh(a); cosh(a); tanh(a); arcsinh(a); arccosh(a); arctanh(a); deg2rad(a); rad2deg(a)
        logaddexp(a, b); logaddexp2(a, b); erf(a); erfc(a); sigmoid(a); softplus(a)
        gammaln(a); digamma(a); modf(a)[0]; modf(a)[1]; frexp(a)[0]; frexp(a)[1]
        nextafter(a, 7); spacing(fabs(a))
        """,
        is_pointwise=True,
    ),
    "powers": Family(
        PAIRS,
        sizes("n", [12], [29 * 29]),
        """
        power(a, b); a ** 0; a ** 1; a ** 2; a ** 3; a ** 4; a ** 5; a ** -1; a ** -2; a ** 1.5
        abs(a) ** 0.5; 2 ** a; 0.5 ** a
        """,
        dtypes=FLOATS,
        native_for_each_dtype=True,
        is_pointwise=True,
    ),
    "spellings": Family(
        {**PAIRS, "c": Operand("n", between(0, 5)), "d": Operand("n")},
        sizes("n", [12], [29 * 29]),
        """
        a + b; a - b; a * b; a / b; a // b; a % b; a ** c; -a; +(a * 1); ~a; a.__abs__()
        a & b; a | b; a ^ b; a << b; a >> b; a < b; a <= b; a > b; a >= b; a == b; a != b
        3 + a; 3 - a; 3 * a; 3 / a; 3 // a; 3 % a; 3 ** c; 3 & a; 3 | a; 3 ^ a; 3 << a; 3 >> a
        a + 0.5; a * 0.25; a / 4; a - 0; a + 0; a * -1.0; a > 2.5; a < -1; a < 300; True + a
        divmod(a, b)[0]; divmod(a, b)[1]; a.__divmod__(3)[1]; a.__rdivmod__(3)[0]
        abs(a); mod(a, b); pow(a, c); true_divide(a, b); bitwise_not(a); degrees(a); radians(a)
        acos(a); acosh(a); asin(a); asinh(a); atan(a); atan2(a, b); atanh(a)
        a.astype('float32'); a.clip(1, 7); clip(a, None, 2); clip(a, 0.5, None); a.round()
        round(d * 1.0, 1); round(c * 7, -1); nan_to_num(a, nan=1, posinf=2, neginf=-3)
        isclose(a, b, 0.5, 0.25, True); where(a > b, 1, 2); where(a > b, a, 0.5)
        """,
        is_pointwise=True,
    ),
    "mixed dtypes": Family(
        {
            "a": Operand("n", edges),
            **{name: Operand("n", edges, name) for name in ("int8", "int64", "uint8", "uint64")},
            **{name: Operand("n", edges, name) for name in ("float16", "float32")},
        },
        sizes("n", [12], [300]),
        """
        a + int8; a - uint8; a * int64; a + uint64; a + float16; a * float32; a / int8
        a < uint64; a >= int64; a == int8; a != float32; a // uint8; a & int8; a | uint64
        ldexp(a, int8); float_power(a, int8)
        copysign(a, int8); where(int8, a, float16); maximum(a, uint8)
        """,
        is_pointwise=True,
        has_gradients=False,
    ),
    "broadcasts": Family(
        ARRAYS,
        WITH_EMPTY,
        """
        x + v; x * column; row - column; t * x; t + column; s * t; where(column > 0, v, s)
        broadcast_to(v, t.shape); broadcast_to(column, x.shape); broadcast_to(s, (2, 3))
        broadcast_arrays(row, column)[0]; broadcast_arrays(x, s)[1]; outer(u, v); outer(x, s)
        """,
    ),
    "shapes": Family(
        ARRAYS,
        WITH_EMPTY,
        """
        x.T; transpose(t); t.transpose(1, 0, 2); transpose(t, (-1, 0, 1)); swapaxes(t, 0, 2)
        t.swapaxes(-1, -2); moveaxis(t, 0, -1); moveaxis(t, (0, 1), (2, 0)); ravel(t); x.T.ravel()
        s.flatten(); reshape(t, (t.shape[1], t.shape[2], t.shape[0])); t.reshape(t.shape[0], -1)
        t.T.reshape(x.size, t.shape[0]).T; x.reshape(1, -1, 1); expand_dims(x, 1)
        expand_dims(v, (0, -1)); squeeze(column, 1); row.squeeze(0); squeeze(s[None, None])
        specify_shape(x, (None, None)); asarray(x); asarray([s, s]); asarray([[s, s]], 'float64')
        concatenate([x, y]); concatenate([x, column, y], -1); concat([v, u, v]); concatenate([v])
        concatenate([x.T, s], None); stack([x, y]); stack([v, v, v], 1); stack([s, s])
        hstack([x, column]); hstack([v, s]); vstack([x, v]); concatenate([x, row]).T.ravel()
        """,
    ),
    "creation": Family(
        {**ARRAYS, **INDICES},
        WITH_EMPTY,
        """
        zeros(x.shape); zeros(3, 'int8'); ones((2, v.shape[0]), 'float32'); ones((), bool)
        full(x.shape, s); full((2, 1), 7); full(v.shape, 2.5, 'float16'); full(x.shape, v)
        zeros_like(x); ones_like(v, 'int16'); full_like(x, 3); full_like(v, 2.5); arange(5)
        arange(v.shape[0]); arange(2, x.size, 3); arange(x.size, -1, -2); arange(0.5, 2, 0.25)
        arange(3, dtype='float32'); arange(back, 4); eye(3); eye(x.shape[0], x.shape[1], 1, 'int8')
        eye(v.shape[0], k=-1); x.shape[0] * 2 + x.size; stop_gradient(x > 0)
        """,
    ),
    "pads": Family(
        ARRAYS,
        [*SMALL, *sizes("kmn", (1, 1, 1), (2, 2, 2))],
        """
        pad(x, 1); pad(x, ((0, 2), (3, 0)), constant_values=3); pad(v, (0, v.shape[0]))
        pad(x, (1, 2), constant_values=((1, 2), (3, 4))); pad(x, (2, 1), 'edge')
        pad(v, (9, 14), 'reflect'); pad(x, 2, 'reflect'); pad(v, (9, 14), 'symmetric')
        pad(v, (9, 14), 'wrap'); pad(t, ((0, 0), (1, 0), (0, 1)), 'wrap')
        """,
    ),
    "reductions": Family(
        {**ARRAYS, "f": Operand("kmn", near_one)},
        [*SMALL, *sizes("kmn", (1, 1, 1))],
        """
        sum(s); sum(v); sum(x, 0); x.sum(1); sum(t, 1); sum(t, (0, 2)); sum(t, (1, 0)); sum(t, ())
        sum(t, -1, keepdims=True); sum(t); sum(x, 1, 'float64'); prod(f); prod(f, 0); f.prod(-1)
        max(t); amax(t, 1); t.max(-1, keepdims=True); min(x); amin(t, (0, 2)); x.min(0)
        argmax(t); argmax(t, 1); x.argmax(-1, keepdims=True); argmin(t, 0); x.argmin(1)
        argmin(x, keepdims=True); any(t, 1); x.any(); all(t, 2); x.all(0); count_nonzero(t, 1)
        mean(t); t.mean((0, 1), keepdims=True); mean(x, 1, 'float64'); var(t, 1); x.var(1, ddof=1)
        std(x); t.std(0, ddof=1, keepdims=True); sum(x.T, 1); sum(x * y, 1) * max(x, 1)
        """,
    ),
    "reductions of edge values": Family(
        {"x": Operand("mn", with_specials)},
        sizes("mn", (3, 4), (40, 2), (2, 40), (5, 1100)),
        """
        sum(x, 0); max(x, 0); min(x, 0); argmax(x, 0); argmin(x, 0); any(x, 0); all(x, 0)
        sum(x, 1); max(x, 1); min(x, 1); argmax(x, 1); argmin(x, 1); any(x, 1); all(x, 1)
        """,
        dtypes=(*FLOATS, "int8", "uint64", "bool"),
        native_for_each_dtype=True,
        has_gradients=False,
    ),
    "reductions of nothing": Family(
        ARRAYS,
        sizes("kmn", (2, 3, 0), (2, 0, 3), (2, 0, 0)),
        """
        sum(x); sum(x, 0); sum(x, 1); prod(x, 0); prod(x, 1); any(x, 1); all(x, 0); mean(x, 1)
        var(x, 0); count_nonzero(x); max(t, 0); argmin(t, 0)
        """,
        has_gradients=False,
    ),
    # A GPU gives a row 1, 4, 32 or 256 threads, and few long rows or columns are split in parts.
    "long reductions": Family(
        {
            "x": Operand("mn"),
            "f": Operand("mn", near_one),
            "few": Operand("3n"),
            "t": Operand("m2n"),
        },
        sizes(
            "mn",
            *[(3, n) for n in (4, 1, 5, 32, 33, 1024, 1025, 70_001)],
            *[(m, 3) for m in (65, 257, 1025, 70_001)],
            (301, 601),
        ),
        """
        sum(x, 1); sum(x, 0); sum(x); argmax(x, 1); argmin(x, 0); argmax(x); prod(f, 1); prod(f, 0)
        sum(few, 1); min(few, 1); sum(t, (0, 2)); max(t, (0, 1)); var(x, 1); x - mean(x, 0)
        """,
        dtypes=("float32", "float64", "int32"),
        has_gradients=False,
    ),
    "running sums, sorts and tiles": Family(
        ARRAYS,
        WITH_EMPTY,
        """
        cumsum(x); t.cumsum(1); cumsum(x.T, -1, 'float64'); cumsum(x, 0, 'int8'); cumsum(s, 0)
        sort(x); sort(t, 1); sort(x.T, None); argsort(x, 0, 'stable'); v.argsort(kind='stable')
        argsort(s); tile(x, 2); tile(v, (2, 1, 3)); tile(t, (2, 0)); tile(s, v.shape[0])
        tile(column, x.shape); tile(x, ())
        """,
    ),
    "rearrangements": Family(
        {**ARRAYS, **INDICES, "f": Operand("kmn", near_one)},
        WITH_EMPTY,
        """
        roll(x, 2); roll(t, (1, -9), (2, 1)); roll(x, back, 1); roll(x, (1, 2), 0); flip(x)
        flip(t, (0, -1)); repeat(x, 2); t.repeat(one, 1); repeat(s, [3]); repeat(w, j)
        rows.repeat(j, 0); repeat(stack([v, v], 1), [0, 3], -1); split(hstack([x, y]), 2, 1)[1]
        split(v, [1, back])[1]; array_split(x, 3, 1)[0]; array_split(v, 3)[2]; tril(x); tril(v, -1)
        triu(t, one); diagonal(x); t.diagonal(-1, 2, 1); diag(x, back); diag(v); diag(v, back)
        trace(x, 1); t.trace(0, 1, 2, 'float64'); cumprod(f, 1); f.cumprod(); cumprod(s)
        cumprod(f, -1, 'float64'); v[::back]; x[:, 1:9:one]; at(x)[:, back::back].add(column)
        """,
    ),
    "masks": Family(
        {**ARRAYS, **INDICES},
        WITH_EMPTY,
        """
        x[x > 0]; x[x > 0] * y[x > 0]; t[:, u > 0, 1:]; t[-1, :, v > 0]; x[s > 0]; v[True]
        nonzero(t)[1]; v.nonzero()[0]; where(x > 0)[0]; flatnonzero(x); argwhere(x); argwhere(s)
        at(x)[x > 0].set(s); at(t)[:, u > 0].add(v); at(x)[y > 0].set(y[y > 0])
        """,
    ),
    "contractions": Family(
        {**ARRAYS, "w": Operand("np"), "ws": Operand("knp"), "square": Operand("nn")},
        WITH_EMPTY,
        """
        einsum('mn,np', x, w); einsum('...mn,...np->...pm', t, ws); einsum('mn,mn->m', x, y)
        einsum('ii', square); einsum('ii,ij->j', square, w); einsum('mn,mn,np->p', row, x, w)
        einsum(t, [0, 1, 2], u, [1], [2, 0]); tensordot(t, x); tensordot(u, v, 0)
        tensordot(t, ws, ([2, 0], [1, 0]))
        """,
    ),
    "products": Family(
        {
            **ARRAYS,
            "w": Operand("np"),
            "ws": Operand("knp"),
            "stacks": Operand("21mn"),
            "single": Operand("1np"),
        },
        [*WITH_EMPTY, *sizes("kmnp", (0, 2, 3, 4), (2, 3, 0, 4))],
        """
        matmul(x, w); x @ v; u @ x; v @ v; t @ w; t @ v; v @ ws; x @ ws; t @ ws; t @ single
        stacks @ ws; x.T @ y; x @ y.T; w.T @ x.T; (x @ w).T; t.swapaxes(1, 2) @ t; row @ w
        column @ row; (x * 2) @ w; (x @ w) * 3; dot(x, w); x.dot(v); dot(t, ws); dot(s, x)
        """,
    ),
    "many small products": Family(
        {"a": Operand("kmn"), "b": Operand("knp"), "w": Operand("np")},
        sizes("kmnp", (70_000, 2, 3, 2)),
        "a @ b; a @ w; w.T @ a.swapaxes(1, 2)",
        dtypes=("float32", "float64"),
        has_gradients=False,
    ),
    "slices": Family(
        {**ARRAYS, **INDICES},
        WITH_EMPTY,
        """
        v[1:]; v[:-1]; v[::-1]; v[1::2]; v[-2:0:-2]; v[-100:100]; v[100:-100:-3]; v[3:1]
        x[1:, ::-1]; t[..., 1:3]; t[:, None, ::2]; x[...]; s[None]; s[()]; v[1:][:-1][::2]
        v[one:]; v[back:]; v[:back:-1]; x[one:back, back::-1]; v[v.shape[0] // 2 :]; t[-1]
        at(v)[1:].set(s); at(v)[::-2].set(1); at(x)[:, 1::2].add(column); at(x)[1:].set(y[:-1])
        at(v)[one:back].add(s); at(t)[-1].set(x); at(x)[...].add(v); at(x)[None, :2].set(row)
        """,
    ),
    "indices": Family(
        {**ARRAYS, **INDICES},
        [*SMALL, *sizes("kmnp", (2, 3, 4, 0))],
        """
        v[2]; x[-1, 1]; t[1, :, -2]; x[one]; x[:, back]; v[i]; x[i]; x[:, i]; x[i, j]; x[ii, j]
        t[j, :, i]; t[:, i, j]; t[1, :, i]; t[one, i]; t[..., None, ii]; x[[2, 0, 0]]; x[i, 1:]
        take(x, i); take(t, ii, 1); x.take(j, axis=-1); x[argmax(u)]; x[i][j]; x.T[i] * w[:, None]
        at(v)[2].set(s); at(x)[one].add(v); at(v)[i].set(w); at(v)[i].add(w); at(x)[i].set(rows)
        at(x)[i].add(rows); at(x)[i, j].add(w); at(x)[ii, j].set(s); at(t)[j, :, i].add(u)
        take_along_axis(rows, ii, 1); take_along_axis(t, argmax(t, 1, keepdims=True), 1)
        take_along_axis(x, ii, 0); take_along_axis(x, i, None); take(v, i > 0)
        take_along_axis(x, argsort(y, kind='stable'), 1)
        at(x)[:, i].set(column); at(x)[1:, i].add(s); segment_sum(rows, j, x.shape[0])
        """,
    ),
    "layers": Family(
        {
            **ARRAYS,
            "labels": Operand("m", between(0, 4), "int32"),
            "maps": Operand("kn", between(0, 3), "int64"),
            "weights": Operand("n", between(1, 4)),
            "targets": Operand("mn", between(0, 2)),
        },
        SMALL,
        """
        leaky_relu(x); leaky_relu(x, 0.25); elu(x); elu(x, 0.5); gelu(x); gelu(x, 'tanh'); silu(x)
        prelu(t, u); prelu(x, s); softmax(x); softmax(t, 1); softmax(t, (0, 2)); log_softmax(x, 0)
        log_softmax(t); logsumexp(x); logsumexp(t, (0, 1), keepdims=True); one_hot(labels, 4)
        one_hot(maps, x.shape[0], 'int8'); cross_entropy(x, labels)
        cross_entropy(x, labels, weights=weights); cross_entropy(t, maps, reduction='none')
        binary_cross_entropy_with_logits(x, targets)
        binary_cross_entropy_with_logits(x, y, reduction='none')
        """,
        dtypes=FLOATS,
    ),
}
