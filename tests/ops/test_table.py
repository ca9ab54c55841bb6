"""Values, dtypes and gradients of everything in the table of ops."""

import pytest

import symgraph as sg
from symgraph.graph.variable import Variable
from tests.ops.batches import Batch, GradientBatch
from tests.ops.oracle import on_symgraph, parsed
from tests.ops.table import TABLE

ONE_OF_EACH_KIND = ("float32", "float16", "int8", "uint64", "bool")


def native_variants(family):
    """Pairs of a dtype and whether sizes are open."""
    if family.native_for_each_dtype:
        return [(dtype, True) for dtype in family.dtypes]
    return [("float32", True), ("each", False)]


NATIVE = [
    pytest.param(family, dtype, is_open, id=f"{name}-{dtype}-{'open' if is_open else 'static'}")
    for name, family in TABLE.items()
    for dtype, is_open in native_variants(family)
]
FAMILIES = [pytest.param(family, id=name) for name, family in TABLE.items()]
DIFFERENTIABLE = [pytest.param(f, id=name) for name, f in TABLE.items() if f.has_gradients]
NAMES = {name for f in TABLE.values() for e in f.expressions for name in parsed(e).co_names}


def test_every_public_op_is_in_the_table():
    with_tests_of_their_own = ("conv", "pool", "ctc", "upsample", "embedding", "svm", "_norm")
    with_tests_of_their_own += ("dropout", "attention")
    layers = {n for n in sg.nn.__all__ if not any(part in n for part in with_tests_of_their_own)}
    assert {*sg.ops.__all__, *layers} - NAMES == set()


def test_every_method_is_in_the_table():
    methods = {name for name, v in vars(Variable).items() if callable(v) and name[0] != "_"}
    text = "\n".join(family.text for family in TABLE.values())
    assert {name for name in methods if f".{name}(" not in text} == {"eval"}


@pytest.mark.parametrize("family", FAMILIES)
def test_values_in_reference_mode(family):
    for dtype in family.dtypes:
        if family.is_pointwise or dtype in ONE_OF_EACH_KIND:
            Batch.of(family, dtype, is_open=True).check(mode="reference")
    Batch.of(family, "each", is_open=False).check(mode="reference")


@pytest.mark.parametrize("name", ["elementwise", "spellings", "mixed dtypes"])
def test_dtypes_that_numpy_refuses(name):
    batches = [Batch.of(TABLE[name], dtype, is_open=True) for dtype in TABLE[name].dtypes]
    assert any(batch.refused for batch in batches)
    for batch in batches:
        for expression, dtype in batch.refused:
            with pytest.raises(TypeError):
                on_symgraph(expression, batch.variables(expression, dtype))
                pytest.fail(f"{expression} took {dtype}")


@pytest.mark.parametrize(("family", "dtype", "is_open"), NATIVE)
def test_values(family, dtype, is_open, device):
    Batch.of(family, dtype, is_open=is_open).check(device=device)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "each") for name in TABLE), *(("elementwise", dtype) for dtype in ONE_OF_EACH_KIND)],
)
def test_values_build_for_cuda(name, dtype, build_for_cuda):
    batch = Batch.of(TABLE[name], dtype, is_open=False)
    assert "__global__" in build_for_cuda(batch.inputs, batch.outputs).source


@pytest.mark.parametrize("family", DIFFERENTIABLE)
def test_gradients_in_reference_mode(family):
    GradientBatch(family).check(mode="reference")


@pytest.mark.parametrize("family", DIFFERENTIABLE)
def test_jvp_in_reference_mode(family):
    def transposed_jvp(output, wrt, seed):
        tangents = [sg.ones_like(variable) for variable in wrt]
        return sg.vjp(sg.jvp(output, wrt, tangents), tangents, seed)

    GradientBatch(family, transposed_jvp).check(mode="reference")


@pytest.mark.parametrize("family", DIFFERENTIABLE)
def test_gradients(family, device):
    GradientBatch(family).check(device=device)


# The other families' gradients are made of the kinds of kernel that the values above need.
@pytest.mark.parametrize("name", ["elementwise", "maths", "powers"])
def test_gradients_build_for_cuda(name, build_for_cuda):
    batch = GradientBatch(TABLE[name])
    assert "__global__" in build_for_cuda(batch.inputs, batch.outputs).source
