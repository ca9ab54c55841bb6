"""Which steps wait for which, and that those which do not give the right values side by side."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler.dependencies import dependencies
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.program import OpCall
from symgraph.compiler.toolchain import host_compiler
from symgraph.ops.c_op import C_CODE


class Steps:
    def __init__(self, inputs, outputs, updates=None):
        graph = prepare(inputs, outputs, updates, None)
        self.all = scheduled(graph, Options(), Target("cuda", 90)).steps
        self.direct = dependencies(self.all)
        self.ops = [n for n, step in enumerate(self.all) if isinstance(step, OpCall)]
        self.kernels = [n for n in range(len(self.all)) if n not in self.ops]

    def before(self, number):
        return {n for direct in self.direct[number] for n in (direct, *self.before(direct))}


@dataclass(frozen=True)
class Plain(sg.COp):
    def infer(self, x):
        return x


def test_the_two_gradients_of_a_product_do_not_wait_for_each_other():
    x, w, seed = inputs = [sg.tensor(None, (512, 512)) for _ in range(3)]
    steps = Steps(inputs, sg.vjp(x @ w, [x, w], seed))
    first, second = steps.ops
    assert first not in steps.before(second)


def test_a_chain_lists_only_each_last_step():
    x = sg.vector("x")
    a = sg.cumsum(x)
    b = sg.cumsum(a)
    assert Steps([x], [sg.cumsum(b) + a + b]).direct == [[], [0], [1], [2]]


def test_ops_that_are_not_declared_concurrent_take_turns():
    x, y = sg.vector("x"), sg.vector("y")
    assert Steps([x, y], [Plain()(x), Plain()(y)]).direct == [[], [0]]
    assert Steps([x, y], [sg.cumsum(x), sg.cumsum(y)]).direct == [[], []]


def test_a_commit_waits_for_all_that_can_fail_and_for_readers_of_the_old_value():
    i, x, w = sg.vector("i", "int32"), sg.vector("x"), sg.shared(np.ones((3, 5), "float32"))
    steps = Steps([i, x], [x[i], sg.cumsum(x), w[::-1].sum()], {w: w * 2})
    [commit] = [n for n in steps.kernels if steps.all[n].is_commit]
    assert steps.before(commit) == set(range(commit))


def test_a_scatter_waits_for_the_values_that_it_adds_to():
    i, x = sg.vector("i", "int32"), sg.vector("x")
    steps = Steps([i, x], [(x * 2).at[i].add(1)])
    fill, scatter = (n for n, step in enumerate(steps.all) if steps.all[-1].writes == step.writes)
    assert fill in steps.before(scatter)


def test_steps_that_share_memory_in_the_arena_are_ordered(tmp_path):
    source, program = Path(__file__).with_name("random_arenas.cpp"), tmp_path / "arenas"
    command = [*host_compiler(), "-std=c++17", "-O1", f"-I{C_CODE / 'runtime'}", source]
    subprocess.run([*command, "-o", program], check=True)
    subprocess.run([program], check=True)


@pytest.mark.parametrize("rows", [8, 3000], ids=["apart", "sharing memory"])
def test_uneven_branches_give_the_values_of_numpy(device, rows):
    def branches(lib, x):
        total = 0
        for branch in range(5):
            h = x + branch
            for depth in range(5 - branch):
                h = lib.cumsum(h, (branch + depth) % 2) % 1009
            total = total + h.sum(0)
        return total

    x, state = sg.tensor("x", (None, 100), "int64"), sg.shared(np.zeros(100, "int64"))
    f = sg.compile([x], state + 1, updates={state: branches(sg, x)}, device=device)
    batches = np.random.default_rng(0).integers(100, size=(4, rows, 100))
    results = [f(batch) for batch in batches]
    for batch, result in zip(batches, results[1:], strict=False):
        np.testing.assert_array_equal(result, branches(np, batch) + 1)
