"""That the emulator computes what CUDA defines, and finds the mistakes that its README lists."""

import ctypes
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest

from tests import emulator

T = np.arange(64)
LANE = T % 32
PRELUDE = "const int t = threadIdx.x, lane = t % 32;"
# Each runs in a block of 64 threads, and leaves these values in `out`.
RIGHT = {
    "out[t] = __shfl_sync(~0u, t, 11, 8);": T // 8 * 8 + 3,
    "out[t] = __shfl_up_sync(~0u, double(t), 3, 16);": np.where(T % 16 < 3, T, T - 3),
    "out[t] = __shfl_down_sync(~0u, float(t), 5);": np.where(LANE > 26, T, T + 5),
    "out[t] = __shfl_xor_sync(lane < 16 ? 0xffff : 0xffff0000, t, 9);": T ^ 9,
    "out[t] = __shfl_sync(1u << lane, 7, 0);": np.where(LANE == 0, 7, -1),
    "out[t] = __ballot_sync(~0u, t < 3);": np.where(T < 32, 7, 0),
    "out[t] = __any_sync(~0u, t == 40) + 2 * __all_sync(~0u, t < 40);": np.where(T < 32, 2, 1),
    "out[t] = __match_any_sync(~0u, lane % 16) & 0xffff;": 1 << T % 16,
    "out[t] = __reduce_add_sync(~0u, t) - __reduce_max_sync(~0u, t);": T // 32 * 992 + 465,
    "out[t] = __syncthreads_count(t < 5) + __syncthreads_and(t) + __syncthreads_or(t);": 6 + 0 * T,
    "__shared__ int a[64], b[2]; a[t] = t; __syncthreads(); out[t] = a[63 - t] + b[0];": 62 - T,
    "extern __shared__ __align__(16) int a[]; out[t] = a[t];": -1 + 0 * T,
    "out[t] = __umulhi(t << 26, 640) + atomicAdd(out + t, 1);": 10 * T - 1,
}
WRONG = {
    "if (t < 40) __syncthreads();": "only 40 of 64 threads reach the barrier",
    "if (t < 40) __syncthreads();\nelse __syncthreads();": "different barriers",
    "if (t != 33) __shfl_sync(~0u, t, 0);": r"never arrives, in thread \(32, 0, 0\)",
    "lane < 9 ? __any_sync(~0u, t) : __shfl_sync(~0u, t, 0);": "never arrives",
    "__syncwarp(1);": "leaves out its caller",
    "struct alignas(16) V { int v[4]; }; *(V*)out = *(V*)(out + 5);": "misaligned access",
    "out[t] = __ldg((float4*)(out + 2)).x;": "misaligned access",
    "__shared__ int a[63]; a[t] = t;": "index 63 is outside its array",
    "extern __shared__ int a[]; a[t + 1] = t;": "beyond the dynamic shared memory",
    "__shared__ int a[12288]; out[t] = a[t];": "49408 bytes of shared memory are too many",
    "out[t + 1] = t;": "illegal access",
}
LACKS_BARRIER = "__shared__ int a; if (t == 0) a = 5; out[t] = a;"
DOUBLES = "out[t] *= 2;"
BODIES = [*RIGHT, *WRONG, LACKS_BARRIER, DOUBLES]


class Dim3(ctypes.Structure):
    _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]


class Cuda:
    """The emulated runtime, with a kernel for each of `BODIES`."""

    def __init__(self):
        self.runtime = ctypes.CDLL(str(emulator.library()))
        self.runtime.cudaGetErrorString.restype = ctypes.c_char_p
        head = 'extern "C" __global__ void __launch_bounds__(128)'
        kernels = [f"{head} k{n}(int* out) {{ {PRELUDE} {body} }}" for n, body in enumerate(BODIES)]
        code = emulator.compile_kernels("\n".join(kernels), "test.cu", 90)
        self.kernels = self.make("LibraryLoadData", code, None, None, 0, None, None, 0)

    def call(self, name, *arguments):
        if status := getattr(self.runtime, "cuda" + name)(*arguments):
            self.runtime.cudaGetLastError()
            raise RuntimeError(self.runtime.cudaGetErrorString(status).decode())

    def make(self, name, *arguments):
        made = c_void_p()
        self.call(name, byref(made), *arguments)
        return made

    def allocate(self):
        return self.make("Malloc", c_size_t(T.size * 4))

    def launch(self, body, out, blocks=(1, 1, 1), threads=64, shared=256, stream=None):
        kernel = self.make("LibraryGetKernel", self.kernels, b"k%d" % BODIES.index(body))
        arguments = (c_void_p * 1)(ctypes.addressof(out))
        grid = Dim3(*blocks), Dim3(threads, 1, 1)
        self.call("LaunchKernel", kernel, *grid, arguments, c_size_t(shared), stream)
        return read(out)

    @contextmanager
    def capturing(self, stream):
        graph = c_void_p()
        self.call("StreamBeginCapture", stream, 0)
        yield graph
        self.call("StreamEndCapture", stream, byref(graph))

    def order(self, first, second):
        event = self.make("EventCreate")
        self.call("EventRecord", event, first)
        self.call("StreamWaitEvent", second, event, 0)


def read(out):
    return np.frombuffer(ctypes.string_at(out, T.size * 4), "int32")


@pytest.fixture(scope="module")
def cuda(emulator_headers):
    return Cuda()


@pytest.fixture(autouse=True)
def forward_order(monkeypatch):
    monkeypatch.delenv("EMULATOR_ORDER", raising=False)


@pytest.mark.parametrize("order", ["forward", "reversed"])
@pytest.mark.parametrize("body", RIGHT)
def test_an_intrinsic_follows_its_definition(cuda, monkeypatch, body, order):
    monkeypatch.setenv("EMULATOR_ORDER", order)
    np.testing.assert_array_equal(cuda.launch(body, cuda.allocate()), RIGHT[body])


@pytest.mark.parametrize("body", WRONG)
def test_a_mistake_is_an_error_and_the_next_launch_works(cuda, body):
    with pytest.raises(RuntimeError, match=WRONG[body]):
        cuda.launch(body, cuda.allocate())
    right, expected = next(iter(RIGHT.items()))
    np.testing.assert_array_equal(cuda.launch(right, cuda.allocate()), expected)


def test_a_write_just_short_of_the_guard_page_is_found(cuda):
    with pytest.raises(RuntimeError, match="a write beyond an allocation"):
        cuda.launch(DOUBLES, cuda.make("Malloc", c_size_t(63 * 4)))


@pytest.mark.parametrize(
    "excess", [{"threads": 129}, {"blocks": (1, 65536, 1)}, {"shared": (48 << 10) + 1}]
)
def test_a_launch_beyond_a_limit_is_refused(cuda, excess):
    with pytest.raises(RuntimeError, match=r"too (many|much)"):
        cuda.launch(DOUBLES, cuda.allocate(), **excess)


def test_too_many_parameters_do_not_compile(cuda):
    source = 'struct Big { char bytes[4097]; }; extern "C" __global__ void k(Big) {}'
    with pytest.raises(RuntimeError, match="more than 4 KB of parameters"):
        emulator.compile_kernels(source, "test.cu", 90)


def test_a_missing_barrier_shows_in_one_order(cuda, monkeypatch):
    assert set(cuda.launch(LACKS_BARRIER, cuda.allocate())) == {5}
    monkeypatch.setenv("EMULATOR_ORDER", "reversed")
    assert set(cuda.launch(LACKS_BARRIER, cuda.allocate())) == {5, -1}


@pytest.mark.parametrize(("waits", "expected"), [(True, 0x02020202), (False, 0x01010101)])
def test_a_missing_dependency_in_a_graph_shows(cuda, waits, expected):
    main, side, out = cuda.make("StreamCreate"), cuda.make("StreamCreate"), cuda.allocate()
    with cuda.capturing(main) as graph:
        cuda.order(main, side)
        cuda.call("MemsetAsync", out, 1, c_size_t(T.size * 4), main)
        if waits:
            cuda.order(main, side)
        assert set(cuda.launch(DOUBLES, out, stream=side)) == {-1}  # Nothing has run yet.
        cuda.order(side, main)
    cuda.call("GraphLaunch", cuda.make("GraphInstantiate", graph, c_size_t(0)), main)
    assert set(read(out)) == {expected}


def test_a_branch_that_is_not_joined_fails_the_capture(cuda):
    main, side = cuda.make("StreamCreate"), cuda.make("StreamCreate")
    with pytest.raises(RuntimeError, match="unjoined work"), cuda.capturing(main):
        cuda.order(main, side)
        cuda.launch(DOUBLES, cuda.allocate(), stream=side)
