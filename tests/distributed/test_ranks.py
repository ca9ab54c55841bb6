"""Jobs of several processes. MPIEXEC may name another launcher than that of the mpich wheel."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symgraph as sg
from symgraph.runtime import driver
from tests.distributed import network

HERE = Path(__file__).parent


def require_checks(mpirun, size, device, checks):
    printed = mpirun(size, HERE / "on_ranks.py", device, *checks)
    expected = {(str(rank), check) for rank in range(size) for check in checks}
    assert set(re.findall(r"rank (\d) passed (\w+)", printed)) == expected


def require_training_as_one_process(folder, size):
    inputs, loss, params = network.build(seed=0)
    step = sg.compile(inputs, [loss], updates=network.updates(loss, params), mode="reference")
    expected = [[step(*batch)[0] for batch in network.batches()]]
    expected += [param.get_value() for param in params]
    for mode in ("fast", "reference", "check"):
        first, *others = ([*np.load(folder / f"{mode}{n}.npz").values()] for n in range(size))
        for found, wanted, *elsewhere in zip(first, expected, *others, strict=True):
            assert_allclose(found, wanted, rtol=1e-12)
            for copy in elsewhere:
                assert_array_equal(copy, found)


def test_two_ranks_or_as_many_as_there_are_gpus(mpirun, device, tmp_path, pytestconfig):
    is_real_gpu = device == "cuda" and not pytestconfig.getoption("emulate_gpu")
    size = min(len(driver.architectures()), 8) if is_real_gpu else 2
    checks = ["training", "values", "gradients_and_shapes", "failures", "late_failures", "threads"]
    if size > 1:
        checks += ["mismatches", *["unread_faults"] * (device == "cuda")]
    require_checks(mpirun, size, device, checks)
    require_training_as_one_process(tmp_path, size)


def test_four_ranks(mpirun, tmp_path):
    require_checks(mpirun, 4, "cpu", ["training", "derivatives", "late_failures", "workers"])
    require_training_as_one_process(tmp_path, 4)


@pytest.mark.real_gpu("the stand-in for NCCL gives each process a GPU")
def test_more_ranks_than_gpus_are_refused(mpirun, gpu):
    size = len(driver.architectures()) + 1
    printed = mpirun(size, HERE / "on_ranks.py", gpu, "training", succeeds=False)
    assert "Each rank needs a GPU of its own" in printed


ENDING = """
import os, sys, symgraph as sg
x = sg.scalar("x")
f = sg.compile([x], sg.distributed.all_reduce(x), mode="reference")
for step in range(3):
    if step == 1 and sg.distributed.rank() == 1:
        {}
    f(1)
"""


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("sys.exit(0)", "rank 1 has ended"),
        ("from mpi4py import MPI; MPI.Finalize()", "rank 1 has ended"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
    ],
)
def test_a_rank_that_ends_early_ends_the_job(mpirun, ending, message):
    assert message in mpirun(2, "-c", ENDING.format(ending), succeeds=False)


def test_a_rank_that_ends_before_it_joins_ends_the_job(mpirun):
    program = "import symgraph as sg, symgraph.compiler.launcher as given\n"
    program += "if given.local_rank() == 0: sg.distributed.rank()"
    assert "has ended without joining" in mpirun(2, "-c", program, succeeds=False)


def test_a_job_does_not_run_as_separate_copies(mpirun, run_python):
    program = "import sys, symgraph as sg; sys.modules['mpi4py'] = None; sg.distributed.rank()"
    assert "pip install '.[distributed]'" in mpirun(2, "-c", program, succeeds=False)
    with pytest.raises(AssertionError, match="2 ranks were started, but MPI knows of 1"):
        program = "import symgraph as sg; sg.distributed.size()"
        run_python("-c", program, OMPI_COMM_WORLD_RANK=0, OMPI_COMM_WORLD_SIZE=2)


def test_the_line_reader_learns_on_two_ranks(mpirun):
    printed = mpirun(2, HERE.parents[1] / "examples" / "read_lines.py", "--steps", 150)
    assert "on 2 ranks" in printed
    [error_rate] = re.findall(r"held-out digits: ([\d.]+)%", printed)
    assert float(error_rate) < 30
