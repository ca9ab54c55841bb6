"""The work of a compile grows linearly with a network's depth. It is counted, not timed."""

import cProfile
import functools
import gc
import os
import threading
import weakref

import numpy as np
import pytest

import symgraph as sg
from symgraph.compiler.ctc import specialize_ctc
from symgraph.compiler.fingerprint import digest, module_fingerprint
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.module_source import print_module
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import optimized, scheduled
from symgraph.graph.memo import remembering
from symgraph.ops.ctc import SeededCtcGradient

SETTINGS = Options(), Target("cpu")


def dense(h, new):
    return h + sg.nn.relu(sg.nn.layer_norm(h, new(4), new(4)) @ new(4, 4))


def pooled(h, new):
    return h + sg.nn.max_pool(sg.nn.conv(h, new(4, 4, 3), padding=1), 3, 1, 1)


def generate(layer, depth):
    def new(*shape):
        params.append(sg.shared(np.zeros(shape, "float32")))
        return params[-1]

    params = []
    h = x = sg.tensor("x", ("n", 4, 4))
    for _ in range(depth):
        h = layer(h, new)
    graph = prepare([x], [h.sum()], sg.optim.sgd(h.sum(), params, 0.1), None)
    digest(module_fingerprint(graph, *SETTINGS))
    with remembering():
        return print_module(scheduled(graph, *SETTINGS), graph.origins, *SETTINGS[::-1])


def calls_in(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("layer", [dense, pooled])
def test_each_further_layer_takes_as_many_calls(layer):
    generate(layer, 2)  # It loads the templates.
    few, more, most = (calls_in(generate, layer, depth) for depth in (16, 32, 64))
    assert most - more < 2.1 * (more - few)


def test_a_gradient_for_each_parameter_takes_as_many_calls():
    def differentiate(depth):
        params = [sg.shared(np.float32(1)) for _ in range(depth)]
        cost = functools.reduce(lambda h, param: sg.tanh(h * param), params)
        optimized(prepare([], [sg.grad(cost, param) for param in params], None, None), Options())

    few, more, most = (calls_in(differentiate, depth) for depth in (16, 32, 64))
    assert most - more < 2.1 * (more - few)


def test_each_further_ctc_loss_takes_as_many_calls_to_fold_its_seed():
    def calls(count):
        labels, lengths = np.ones((4, 1), "int32"), np.ones(4, "int32")
        inputs = [sg.tensor(None, (3, 4, 5)) for _ in range(count)]
        loss = sum(sg.nn.ctc_loss(x, labels, lengths, lengths).sum() for x in inputs)
        graph = optimized(prepare(inputs, sg.grad(loss, inputs), None, None), Options())
        folded = specialize_ctc(graph, *SETTINGS)
        assert not any(isinstance(node.op, SeededCtcGradient) for node in folded.nodes)
        return calls_in(specialize_ctc, graph, *SETTINGS)

    few, more, most = map(calls, (8, 16, 32))
    assert most - more < 2.1 * (more - few)


@pytest.mark.parametrize("layer", [dense, pooled])
def test_further_layers_add_no_code(layer):
    def lines_of_code(depth):
        units = generate(layer, depth).host
        return sum(unit.text.partition('R"tables(')[0].count("\n") for unit in units)

    assert lines_of_code(8) == lines_of_code(24)


@pytest.mark.parametrize("was_collecting", [True, False])
def test_a_compile_keeps_no_variable_and_leaves_the_collector_as_it_was(was_collecting):
    x, count = sg.vector("x"), sg.scalar("count", "int32")
    unseen = np.random.default_rng().random(1, "float32")
    try:
        (gc.enable if was_collecting else gc.disable)()
        sg.compile([x, count], x[: 2 * count + 1] * unseen, device="cpu")
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()
    watched = weakref.ref(count)
    del count
    gc.collect()
    assert watched() is None


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_collector_resumes_after_the_last_thread_and_in_a_forked_child():
    has_entered, may_leave = threading.Event(), threading.Event()

    def stay():
        with remembering():
            has_entered.set()
            may_leave.wait()

    thread = threading.Thread(target=stay)
    with remembering():
        thread.start()
        has_entered.wait()
    is_paused = not gc.isenabled()
    if (child := os.fork()) == 0:
        os._exit(not gc.isenabled())
    may_leave.set()
    thread.join()
    assert is_paused and gc.isenabled() and os.waitpid(child, 0)[1] == 0


def test_givens_cut_other_parameters_off_from_gradients_that_are_taken_one_by_one():
    a, b, c = (sg.shared(np.full(3, value, "float32")) for value in (2, 3, 5))
    x, cut, unused = (sg.tensor(name, (3,)) for name in ("x", "cut", "unused"))
    h = a * x
    cost = (h * b * c + sg.zeros_like(a) * 7).sum()
    _, of_a, of_c = (sg.grad(cost, p) for p in (b, a, c))
    f = sg.compile([cut], of_c, givens={h: cut, a: unused}, mode="reference")
    np.testing.assert_array_equal(f([1, 2, 3]), [3, 6, 9])
    for mode in ("reference", "fast"):
        f = sg.compile([cut], of_a, givens={h: cut}, mode=mode)
        np.testing.assert_array_equal(f([1, 2, 3]), [0, 0, 0])


def test_the_package_can_be_reloaded(run_python):
    program = "import importlib, symgraph as sg; sg.compile; importlib.reload(sg)\n"
    assert run_python("-c", program + "print(sg.shared(2.0).get_value())") == "2.0\n"
