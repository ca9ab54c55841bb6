"""Each rule fires, keeps values, and can be turned off."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options
from symgraph.compiler.passes import optimized
from symgraph.rewrites import RULES
from tests.ops.oracle import on_numpy, on_symgraph

ARRAYS = dict(zip("xy", np.random.default_rng(0).uniform(0.1, 0.9, (2, 3, 3)), strict=True))
INPUTS = {name: sg.tensor(name, array.shape, array.dtype) for name, array in ARRAYS.items()}

# A rule, an expression that it applies to, and the ops that are left of that.
CASES = [
    ("fold_constants", "x * sum(exp(asarray([1.0, 2.0])))", "multiply"),
    ("add_zero", "x + -0.0", ""),
    ("subtract_zero", "x - 0", ""),
    ("multiply_by_one", "1 * x", ""),
    ("multiply_by_one", "x * -ones_like(y)", "negative"),
    ("combine_factors", "3 * (x * 5)", "multiply"),
    ("divide_by_power_of_two", "x / 8", "multiply"),
    ("cancel_signs", "-(-(+x))", ""),
    ("absorb_negation", "x + -y", "subtract"),
    ("absorb_negation", "x - -y", "add"),
    ("known_condition", "where(False, x, y)", ""),
    ("known_condition", "where(x > y, x, x)", ""),
    ("needless_cast", "x.astype('float32').astype('float64').astype('float32')", "cast"),
    ("cast_choices", "x.astype('float32') * where(x > y, 0.5, 2.0)", "cast greater where multiply"),
    ("small_power", "x**2", "square"),
    ("small_power", "x**3", "square multiply"),
    ("small_power", "x**0.5", "sqrt"),
    ("small_power", "x**-1", "divide"),
    ("log_of_exp", "log(exp(x))", ""),
    ("log_of_one_plus", "log(x + 1)", "log1p"),
    ("log_of_one_plus", "log((1 - x).T)", "transpose negative log1p"),
    ("exp_minus_one", "exp(x) - 1", "expm1"),
    ("exp_minus_one", "1 - exp(x)", "expm1 negative"),
    ("exp_minus_one", "-1 + exp(x)", "expm1"),
    ("softplus_from_exp", "log(1 + exp(x))", "softplus"),
    ("sigmoid_from_exp", "1 / (1 + exp(-x))", "sigmoid"),
    ("sigmoid_from_exp", "exp(x) / (exp(x) + 1)", "sigmoid"),
    ("sigmoid_from_exp", "(1 + exp(x)) ** -1", "negative sigmoid"),
    ("one_minus_sigmoid", "1 - sigmoid(x)", "negative sigmoid"),
    ("log_of_sigmoid", "log(sigmoid(x))", "negative softplus negative"),
    ("log_of_sigmoid", "log1p(-sigmoid(x))", "softplus negative"),
    ("softmax_from_exp", "exp(x) / exp(x).sum(1, keepdims=True)", "softmax"),
    ("softmax_from_exp", "exp(x) / exp(x).sum(0)", "softmax"),
    ("softmax_from_exp", "exp(x) / exp(x).sum()", "softmax"),
    ("softmax_from_exp", "exp(x) / exp(x).sum(1).reshape(3, 1)", "softmax"),
    ("softmax_from_exp", "exp(x) / exp(x).sum(1)[:, None]", "softmax"),
    ("softmax_from_exp", "(1 / exp(x).sum(1, keepdims=True)) * exp(x)", "softmax"),
    ("softmax_shifts_itself", "softmax(x - x.max(1, keepdims=True))", "softmax"),
    ("softmax_shifts_itself", "log_softmax(x - stop_gradient(x.max(0)), 0)", "log_softmax"),
    ("log_of_softmax", "log(softmax(x))", "log_softmax"),
    ("log_of_softmax", "log(softmax(x).ravel())", "log_softmax reshape"),
    ("log_sum_exp", "log(exp(x).sum(0))", "logsumexp"),
    ("log_sum_exp", "log(exp(x).mean(0))", "logsumexp subtract"),
    ("log_sum_exp", "log(exp(x) + exp(y))", "logaddexp"),
    ("needless_view", "stop_gradient(x).reshape(3, 3)", ""),
    ("whole_slice", "x[:5]", ""),
    ("reduce_nothing", "x.sum(())", ""),
    ("join_reshapes", "x.reshape(9).reshape(1, 9)", "reshape"),
    ("join_transposes", "x.T.T", ""),
    ("transpose_broadcast", "transpose(broadcast_to(x, (2, 3, 3)), (1, 0, 2))", "broadcast"),
    ("transpose_broadcast", "broadcast_to(x, (2, 3, 3)).T", "transpose broadcast"),
    ("join_broadcasts", "expand_dims(expand_dims(x, 0), 2)", "broadcast"),
    ("squeeze_broadcast", "expand_dims(x, 1).squeeze(1)", ""),
    ("broadcast_last", "exp(broadcast_to(x, (4, 3, 3)))", "exp broadcast"),
    ("fold_transposed_operand", "x.T @ y.T", "matmul"),
    ("fold_transposed_result", "(x @ y).T", "matmul"),
    ("fold_scaled_operand", "(x * 3) @ (-y)", "matmul"),
    ("fold_scaled_result", "(x @ y) / 3", "matmul"),
    (
        "join_windows",
        "at(zeros_like(x))[1:].set(y[:2]) + at(zeros_like(x))[:1].set(x[2:])",
        "slice squeeze broadcast slice concatenate",
    ),
    ("counting_in_range", "x[arange(3)]", "iota gather"),
    ("counting_is_not_negative", "x[arange(3)]", "iota gather"),
    (
        "scatter_into_rows",
        "at(x)[arange(3), [2, 0, 2]].add(y[0])",
        "broadcast iota broadcast equal slice squeeze broadcast add where",
    ),
]
# What only looks like a rule's pattern, and an op that must stay.
NEAR_MISSES = [
    ("x + 0.0", "add"),
    ("x - -0.0", "subtract"),
    ("x / 3", "divide"),
    ("x / x", "divide"),
    ("x.astype('float32').astype('float64')", "cast"),
    ("log(2 + x)", "log"),
    ("log((1 - x).astype('float32'))", "log"),
    ("exp(log(x))", "log"),
    ("exp(x) / exp(x).sum(1)", "divide"),
    ("exp(x) / exp(y).sum(0)", "divide"),
    ("softmax(x - x.max(0))", "subtract"),
    ("softmax(x - x.max(1))", "subtract"),
    ("x[:2]", "slice"),
    ("at(zeros_like(x))[1:].set(y[:2]) + at(zeros_like(x))[:2].set(x[1:])", "add"),
    ("at(zeros_like(x))[1:].set(y[:2]) + at(x)[:1].set(x[2:])", "add"),
    ("x[arange(4) % 3]", "in_range"),
    ("at(x)[arange(2), [2, 0]].add(1)", "scatter"),
    ("at(x)[[0, 0, 2], [1, 1, 0]].add(1)", "scatter"),
    ("(x @ y) * 0", "multiply"),
    ("(x @ y) * 3 + tanh(x @ y)", "multiply"),
    ("(x @ y).T + x @ y", "transpose"),
]


def rewritten(expression, **options):
    graph = prepare([*INPUTS.values()], [on_symgraph(expression, INPUTS)], None, None)
    return sg.pprint(optimized(graph, Options(**options)).results)


def ops_in(listing):
    return re.findall(r"= (\w+)\(", listing)


def test_every_rule_has_a_case():
    assert {rule for rule, _, _ in CASES} == set(RULES)


@pytest.mark.parametrize(("rule", "expression", "left"), CASES)
def test_rule_fires_unless_disabled(rule, expression, left):
    before = sg.pprint(on_symgraph(expression, INPUTS))
    assert ops_in(before) != ops_in(rewritten(expression)) == left.split()
    assert ops_in(rewritten(expression, disable=[rule])) != left.split()


@pytest.mark.parametrize(("expression", "op"), NEAR_MISSES)
def test_rules_hold_back(expression, op):
    assert op in ops_in(rewritten(expression))


def test_values_are_kept(how):
    expressions = [case[1] for case in CASES] + [case[0] for case in NEAR_MISSES]
    outputs = [on_symgraph(expression, INPUTS) for expression in expressions]
    results = sg.compile([*INPUTS.values()], outputs, **how)(**ARRAYS)
    for expression, result in zip(expressions, results, strict=True):
        expected = on_numpy(expression, ARRAYS)
        assert_allclose(result, expected, 16 * np.finfo(expected.dtype).eps, err_msg=expression)


def test_transposes_and_scales_go_into_the_blas_call(device):
    x, y = sg.matrix("x"), sg.matrix("y")
    function = sg.compile([x, y], (0.5 * ((-x).T @ y)).T, device=device)
    listing = sg.pprint(function)
    assert ops_in(listing) == ["matmul"]
    assert "matmul(y, x, transpose_a=True, scale=-0.5)" in listing
    assert_array_equal(function([[2, 4]], [[1, 2, 3]]), [[-1, -2], [-2, -4], [-3, -6]])


def test_the_gradient_of_a_product_needs_no_transposed_copy():
    x, y = sg.matrix("x"), sg.matrix("y")
    graph = prepare([x, y], sg.grad(sg.tanh(x @ y).sum(), [x, y]), None, None)
    ops = ops_in(sg.pprint(optimized(graph, Options()).results))
    assert (ops.count("matmul"), ops.count("transpose")) == (3, 0)


def test_equal_nodes_merge_but_inputs_and_signed_zeros_do_not():
    assert ops_in(rewritten("tanh(x * 3) + tanh(x * 3)")) == ["multiply", "tanh", "add"]
    assert ops_in(rewritten("tanh(x) + tanh(y)")) == ["tanh", "tanh", "add"]
    assert ops_in(rewritten("copysign(x, 0.0) + copysign(x, -0.0)")).count("copysign") == 2


def test_compile_takes_rule_names():
    x = sg.scalar("x")
    naive = sg.compile([x], sg.log(sg.exp(x)), mode="reference", disable=["log_of_exp"])
    assert naive(1000) == np.inf
    with pytest.raises(ValueError, match="no rule is named 'log_of_x'"):
        sg.compile([x], x, disable=["log_of_x"])


def test_size_checks_outlive_their_nodes(how):
    x, ones, chosen, shaped, measured, flat = (sg.vector() for _ in range(6))
    outputs = [
        x * sg.ones_like(ones),
        sg.where(True, x, chosen),
        sg.specify_shape(shaped, (2,)),
        (x + measured).shape[0],
        flat.reshape(2, -1).ravel(),
    ]
    function = sg.compile([x, ones, chosen, shaped, measured, flat], outputs, **how)
    assert not {"multiply", "where", "add"} & {*ops_in(sg.pprint(function))}
    good = [[1, 2]] * 6
    assert_array_equal(function(*good)[0], [1, 2])
    for position, name in enumerate(["multiply", "where", "specify_shape", "add", "reshape"], 1):
        with pytest.raises(ValueError, match=rf"^{name}: .*\(3,\)"):
            function(*good[:position], [1, 2, 3], *good[position + 1 :])
