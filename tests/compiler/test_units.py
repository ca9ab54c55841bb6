"""A module's translation units, and code that equal kernels and nodes share."""

from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler import module_source, toolchain
from symgraph.compiler import tables as compiler_tables
from tests.compiler.test_sections import NEGATE, op_from


def test_kernels_in_several_units_run_and_show_in_the_source(monkeypatch):
    def outputs_of(lib, x):
        return [x[:3] + 17, x[1:].sum(), x[::2] * x.max(), lib.cumsum(x)]

    monkeypatch.setattr(toolchain, "processors", lambda: 3)
    monkeypatch.setattr(module_source, "_UNIT_LENGTH", 1)
    x, values = sg.tensor("x", (17,)), np.arange(17, dtype="float32")
    f = sg.compile([x], outputs_of(sg, x), device="cpu")
    for result, expected in zip(f(values), outputs_of(np, values), strict=True):
        np.testing.assert_array_equal(result, expected)
    assert len(list(Path(f.files[0]).glob("kernels*.cpp"))) == 3
    kernels = {step.name for step in f.profile(values).steps} - {"Cumsum"}
    assert all(f.source.count(f"static void {name}(") == 1 for name in kernels)
    assert "namespace sg::cumsum" in f.source


def test_a_built_in_op_is_compiled_once_for_all_functions_and_params(monkeypatch):
    x, values = sg.tensor("x", (5, 5)), np.arange(25, dtype="float32").reshape(5, 5)
    sg.compile([x], sg.cumsum(x, 0), device="cpu")
    compiled, real = [], toolchain.compile_object
    monkeypatch.setattr(
        toolchain,
        "compile_object",
        lambda source, *rest: (compiled.append(source), real(source, *rest)),
    )
    unseen = float(np.random.default_rng().integers(1 << 20))
    f = sg.compile([x], [sg.cumsum(x, 1) + unseen, sg.cumsum(x, 0)], device="cpu")
    np.testing.assert_array_equal(f(values), [values.cumsum(1) + unseen, values.cumsum(0)])
    assert compiled == [Path("module.cpp")]


def test_kernels_that_differ_only_in_their_buffers_are_printed_once(monkeypatch):
    def chain(lib, x, tables, order):
        for table in tables:
            x = lib.cumsum(x * table[order])
        return x

    printed, real = [], compiler_tables.print_for_cpu
    monkeypatch.setattr(compiler_tables, "print_for_cpu", lambda k: printed.append(k) or real(k))
    x, *tables = (sg.tensor(None, (3,)) for _ in range(6))
    order, unseen = sg.tensor("order", (3,), "int32"), np.random.default_rng().random(3, "float32")
    f = sg.compile([x, order, *tables], chain(sg, x * unseen, tables, order), device="cpu")
    assert len(printed) == 2
    values = np.arange(1, 19, dtype="float32").reshape(6, 3)
    expected = chain(np, values[0] * unseen, values[1:], [2, 0, 1])
    np.testing.assert_allclose(f(values[0], [2, 0, 1], *values[1:]), expected, rtol=1e-6)


def test_equal_kernels_report_their_own_lines():
    x, i, j = sg.tensor("x", (2,)), sg.tensor("i", (2,), "int32"), sg.tensor("j", (2,), "int32")
    first = sg.cumsum(x)[i]
    second = sg.cumsum(first)[j]
    f = sg.compile([x, i, j], second, device="cpu")
    for culprit, indices in ((first, ([0, 5], [0, 1])), (second, ([0, 1], [0, 5]))):
        with pytest.raises(IndexError, match=rf"test_units.py:{culprit.origin.line}\)"):
            f([1, 2], *indices)


def test_equal_nodes_of_a_user_share_their_code_but_not_their_plans(tmp_path):
    text = """\
#section support_code_plan
int64_t planned_length;
#section init_code_plan
PLAN->planned_length = INPUT_0.size();
"""
    op = op_from(tmp_path / "op.c", text + NEGATE.replace("INPUT_0.size()", "PLAN->planned_length"))
    x = sg.vector("x")
    f = sg.compile([x], op(op(op(x)[1:])), device="cpu")
    assert f([1, 2, 3]).tolist() == [-2, -3]
    assert f.source.count("int64_t planned_length;") == 1


@pytest.mark.parametrize(
    "counting",
    [
        "#section code\nstatic int calls = 0;\n",
        '#section support_code\n#include "counter.h"\n#section code\nCOUNTER(calls);\n',
    ],
    ids=["in the code", "in a macro"],
)
def test_each_node_has_its_own_static_variables(tmp_path, counting):
    (tmp_path / "counter.h").write_text("#define COUNTER(name) static int name = 0\n")
    step = "OUTPUT_0.as<float>()[0] = 10 * INPUT_0.as<float>()[0] + ++calls;\n"
    op, x = op_from(tmp_path / "op.c", counting + step), sg.vector("x")
    f = sg.compile([x], op(op(x)), device="cpu")
    assert [f([0])[0], f([0])[0]] == [11, 22]


def test_the_support_code_of_all_a_user_s_files_is_one_scope(tmp_path):
    defining = "#section support_code\nstatic float total;\nvoid count() { total++; }\n"
    first = op_from(tmp_path / "first.c", defining + NEGATE + "count();\n")
    second = op_from(tmp_path / "second.c", "#section code\n*OUTPUT_0.as<float>() = total;\n")
    x = sg.vector("x")
    assert sg.compile([x], second(sg.cumsum(first(x))), device="cpu")([5]) == 1
