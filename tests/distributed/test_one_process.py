"""What needs no mpirun: one rank, bad graphs, and the steps that ranks would run."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symgraph as sg
from symgraph.compiler.build import build_module
from symgraph.compiler.dependencies import dependencies
from symgraph.compiler.function_graph import prepare
from symgraph.compiler.options import Options, Target
from symgraph.compiler.passes import scheduled
from symgraph.compiler.program import meeting_of
from symgraph.distributed import all_reduce, broadcast, data_parallel
from symgraph.graph.traversal import depth_first
from symgraph.ops.collectives import FromRoot
from symgraph.ops.exchange import Exchange
from symgraph.runtime import device as devices
from symgraph.runtime import driver
from tests.distributed import network


def test_one_process_is_one_rank_and_needs_no_mpi4py(how, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert (sg.distributed.rank(), sg.distributed.size()) == (0, 1)
    x, w = sg.vector("x"), sg.shared(np.float32(3))
    loss = data_parallel((w * x).mean(), [w], weight=x.size)
    f = sg.compile([x], [*all_reduce([x, -x], "max"), broadcast(x), loss, sg.grad(loss, w)], **how)
    for result, wanted in zip(f([1, 3]), [[1, 3], [-1, -3], [1, 3], 6, 2], strict=True):
        assert_allclose(result, wanted)
    with pytest.raises(ValueError, match="needs Python"):
        f.export(tmp_path)


def test_a_batch_that_weighs_nothing_on_any_rank_has_a_gradient_of_zero():
    mask, w = sg.vector("mask"), sg.shared(np.float32(3))
    loss = data_parallel((w * mask).sum() / sg.maximum(mask.sum(), 1), [w], weight=mask.sum())
    assert sg.compile([mask], [loss, sg.grad(loss, w)], mode="reference")([0, 0]) == [0, 0]


@pytest.mark.parametrize("names", [("PMI_RANK", "PMI_SIZE"), ("PMIX_RANK", "SLURM_STEP_NUM_TASKS")])
def test_a_single_task_of_a_scheduler_needs_no_mpi4py(names, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv(names[0], "0")
    monkeypatch.setenv(names[1], "1")
    assert (sg.distributed.rank(), sg.distributed.size(), all_reduce(2).eval()) == (0, 1, 2)
    monkeypatch.setenv(names[1], "2")
    with pytest.raises(RuntimeError, match="mpi4py or its MPI library is missing"):
        sg.distributed.size()


def test_bad_arguments():
    x, w = sg.vector("x"), sg.shared(np.float32(3))
    with pytest.raises(ValueError, match="one of sum, mean, max, min, not 'prod'"):
        all_reduce(x, "prod")
    with pytest.raises(ValueError, match="from 0 to 0, not 1"):
        broadcast(x, 1)
    with pytest.raises(ValueError, match="from 0 to 0, not 3"):  # As a file of four ranks has it.
        FromRoot(3)(x).eval({x: [1]})
    with pytest.raises(TypeError, match="the loss must be a scalar"):
        data_parallel(x, [w])
    with pytest.raises(TypeError, match="must be shared variables"):
        data_parallel(x.sum(), [x])
    with pytest.raises(TypeError, match="the weight must be a scalar"):
        data_parallel(x.sum(), [w], weight=x)


def test_collectives_in_bodies_are_refused():
    x = sg.vector("x")
    in_loop, _ = sg.scan(lambda total, item: (total + all_reduce(item), None), x[0], x)
    in_branch = sg.cond(x[0] > 0, lambda: broadcast(x), lambda: x)
    for output in (in_loop, in_branch, sg.jacobian(all_reduce(x), x)):
        with pytest.raises(NotImplementedError, match=r"inside a loop.*test_one_process\.py"):
            output.eval({x: [1, 2]})


def test_only_the_gradients_of_the_parameters_are_averaged():
    x, w, local = sg.vector("x"), sg.shared(np.float32(3)), sg.shared(np.float32(2))
    loss = data_parallel((w * x + local).sum(), [w]) + w**2
    program = for_ranks([x], sg.grad(loss, [w, local, x]))
    assert [len(step.reads) for step in program.steps if meeting_of(step)] == [1, 0]


@pytest.mark.parametrize(
    "names",
    [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"), ("PMI_RANK", "MPI_LOCALRANKID")],
)
def test_each_rank_takes_the_gpu_with_its_number_on_the_host(names, monkeypatch):
    monkeypatch.setattr(driver, "architectures", lambda: [90] * 4)
    monkeypatch.setattr(devices, "_devices", {})
    monkeypatch.setattr(devices, "_gpu_process", None)
    for name, value in zip(names, "62", strict=True):
        monkeypatch.setenv(name, value)
    assert [sg.Device(name).name for name in ("cuda", "cuda:0")] == ["cuda:2", "cuda:0"]


def for_ranks(inputs, outputs, updates=None):
    graph = prepare(inputs, outputs, updates, None)
    return scheduled(graph, Options(), Target("cuda", 90, is_distributed=True))


def test_buckets_are_sent_beside_the_backward_pass():
    inputs, loss, params = network.build(0, [1024] * 16, "float32")  # 15 layers of 4 MiB.
    loss = data_parallel(loss, params)
    program = for_ranks(inputs, [loss], network.updates(loss, params))
    steps, awaited = program.steps, dependencies(program.steps)
    before = [set(depth_first(earlier, awaited.__getitem__)) for earlier in awaited]
    *buckets, agreement = [number for number, step in enumerate(steps) if meeting_of(step)]
    sizes = [sum(np.prod(b.shape) for b in steps[n].reads) * 4 / 2**20 for n in buckets]
    assert np.round(sizes).tolist() == [4, 24, 24, 8]

    for bucket, following in zip(buckets, [*buckets[1:], agreement], strict=True):
        assert bucket in before[following]
        # No later step before that one may take its memory, and then have to wait for it.
        assert all(program.placements[b].last_step >= following for b in steps[bucket].reads)
    backward = [number for number in range(buckets[0], buckets[-1]) if number not in buckets]
    assert len(backward) >= 28  # Two products for each layer but the last.
    assert not any(before[number].intersection(buckets) for number in backward)

    assert {n for n, step in enumerate(steps[:agreement]) if step.can_fault} <= before[agreement]
    commits = [number for number, step in enumerate(steps) if step.is_commit]
    assert commits and all(agreement in before[number] for number in commits)


def test_ranks_with_different_gpus_fill_their_buckets_alike():
    """Fused attention finishes its gradients in another order, and they have one shape."""
    x = sg.tensor("x", (2, 1, 64, 64))
    params = [sg.shared(np.zeros((64, 64), "float32")) for _ in "qkv"]
    loss = data_parallel((sg.nn.attention(*(x @ w for w in params)) ** 2).mean(), params)
    graph, places = prepare([x], sg.grad(loss, params), None, None), []
    for architecture in (75, 90):
        target = Target("cuda", architecture, is_distributed=True)
        results = scheduled(graph, Options(precision="bfloat16"), target).graph.results
        received = [result.node.inputs[0] for result in results]  # Each result is a copy.
        assert all(isinstance(y.node.op, Exchange) for y in received)
        places.append([(y.node.op.number, [z is y for z in y.node.outputs]) for y in received])
    assert places[0] == places[1]


def test_the_steps_build_for_cuda(build_for_cuda):
    x = sg.vector("x")
    graph = prepare([x], [all_reduce(x), broadcast(x)], None, None)
    assert build_module(graph, Options(), Target("cuda", 90, is_distributed=True)).has_collectives
