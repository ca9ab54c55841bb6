"""Random specifications against NumPy and PyTorch, and what the contractions become."""

import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import symgraph as sg
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options
from symgraph.compiler.passes import optimized


def random_case(rng, dtype="float64"):
    """Subscripts and operands that NumPy takes. The values are small integers, so all is exact."""
    sizes = dict(zip("abcZ12", rng.choice(5, 6, p=[0.03, 0.12, 0.35, 0.3, 0.2]), strict=True))
    has_ellipsis, terms, arrays = rng.random() < 0.4, [], []
    for _ in range(rng.integers(1, 5)):
        letters = "".join(rng.choice(list("abcZ"), rng.integers(4)))
        place, unnamed = rng.integers(len(letters) + 1), "12"[rng.integers(3) :] * has_ellipsis
        own = {label: size if rng.random() < 0.85 else 1 for label, size in sizes.items()}
        shape = [own[label] for label in letters[:place] + unnamed + letters[place:]]
        terms.append(letters[:place] + "..." * has_ellipsis + letters[place:])
        arrays.append(rng.integers(-3, 4, shape).astype(dtype))
    kept = [label for label in "abcZ" if label in "".join(terms) and rng.random() < 0.5]
    output = "->" + "".join(rng.permutation(kept + ["..."] * has_ellipsis))
    return ",".join(terms) + output * (rng.random() < 0.7), arrays


def inputs_for(arrays, is_open):
    shapes = [[None if is_open and size != 1 else size for size in a.shape] for a in arrays]
    return [sg.tensor(None, shape, a.dtype) for shape, a in zip(shapes, arrays, strict=True)]


def test_random_specifications(how):
    rng, inputs, arguments, cases = np.random.default_rng(0), [], [], []
    for number in range(200 if how.get("mode") == "reference" else 8):
        subscripts, arrays = random_case(rng, ["float32", "float64", "int8", "bool"][number % 4])
        variables = inputs_for(arrays, is_open=number % 3)
        cases.append(
            (subscripts, sg.einsum(subscripts, *variables), np.einsum(subscripts, *arrays))
        )
        inputs += variables
        arguments += arrays
    results = sg.compile(inputs, [output for _, output, _ in cases], **how)(*arguments)
    for (subscripts, _, expected), result in zip(cases, results, strict=True):
        assert_array_equal(np.asarray(result), expected, subscripts, strict=True)


def test_first_and_second_derivatives_agree_with_torch():
    rng = np.random.default_rng(1)
    for number in range(40):
        subscripts, arrays = random_case(rng)
        ours = inputs_for(arrays, is_open=number % 2)
        first = sg.grad((sg.einsum(subscripts, *ours) ** 2).sum(), ours)
        second = sg.grad(sum((g * g).sum() for g in first), ours)
        results = sg.compile(ours, [*first, *second], mode="reference")(*arrays)
        theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
        cost = (torch.einsum(subscripts, *theirs) ** 2).sum()
        first = torch.autograd.grad(cost, theirs, create_graph=True)
        second = torch.autograd.grad(sum((g * g).sum() for g in first), theirs)
        for result, expected in zip(results, [*first, *second], strict=True):
            assert_array_equal(result, expected.detach(), subscripts)


def test_damaged_specifications_fail_where_numpy_does():
    rng, failures = np.random.default_rng(2), 0
    for number in range(300):
        subscripts, arrays = random_case(rng)
        pieces = re.findall(r"\.\.\.|->|.", subscripts)
        place = rng.integers(len(pieces) + 1)
        pieces[place : place + rng.integers(2)] = [rng.choice([*"abq,.3-> ", "...", "->", ""])]
        subscripts, variables = "".join(pieces), inputs_for(arrays, is_open=number % 2)
        values = dict(zip(variables, arrays, strict=True))
        try:
            expected = np.einsum(subscripts, *arrays)
        except ValueError:
            failures += 1
            with pytest.raises(ValueError, match=r"einsum: .*test_einsum\.py"):
                sg.einsum(subscripts, *variables).eval(values)
                pytest.fail(f"{subscripts} was taken for {[a.shape for a in arrays]}")
        else:
            assert_array_equal(sg.einsum(subscripts, *variables).eval(values), expected, subscripts)
    assert 100 < failures < 290


@pytest.mark.parametrize(
    ("subscripts", "shapes", "products"),
    [
        ("ij,jk,k->i", [(50, 60), (60, 70), (70,)], ["60, 1", "50, 1"]),
        ("ij,kl,jk->il", [(2, 60), (70, 80), (60, 70)], ["2, 70", "2, 80"]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)], ["2, 3, 4, 6"]),
        ("bti,btj->ij", [(2, 3, 4), (2, 3, 5)], ["4, 5"]),
    ],
)
def test_contractions_are_small_matrix_products_without_copies(subscripts, shapes, products):
    inputs = [sg.tensor(None, shape) for shape in shapes]
    graph = prepare(inputs, [sg.einsum(subscripts, *inputs)], None, None)
    nodes = optimized(graph, Options()).nodes
    found = [str(node.outputs[0].type) for node in nodes if node.op.label == "matmul"]
    assert found == [f"float32[{shape}]" for shape in products]
    assert {node.op.label for node in nodes} <= {"matmul", "reshape"}


@pytest.mark.parametrize(
    ("axes", "message"), [(1, "differ in size"), (([0], [0, 1]), "as many"), (3, "out of bounds")]
)
def test_tensordot_with_bad_axes(axes, message):
    with pytest.raises(ValueError, match=rf"tensordot: \(2, 1\) and \(2, 3\): .*{message}"):
        sg.tensordot(sg.tensor("a", (2, 1)), sg.tensor("b", (2, 3)), axes)
