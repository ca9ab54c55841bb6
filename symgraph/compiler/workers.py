"""Threads for the parts of a build that can run side by side.

Python's own pools take long to import, and refuse work once the main thread has ended.
"""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Job(Generic[R]):
    """A call in a thread of its own, or on the spot if none can start."""

    def __init__(self, work: Callable[..., R], *args: Any) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(work, *args))
        try:
            self._thread.start()
        except RuntimeError:
            self._run(work, *args)

    def _run(self, work: Callable[..., R], *args: Any) -> None:
        try:
            self._result = work(*args)
        except BaseException as error:
            self._error = error

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def result(self) -> R:
        self.wait()
        if self._error:
            raise self._error
        return self._result


class Workers:
    """Leaving the context waits for all its jobs."""

    def __enter__(self) -> Self:
        self._jobs: list[Job[Any]] = []
        return self

    def __exit__(self, *exception: Any) -> None:
        for job in self._jobs:
            job.wait()

    def submit(self, work: Callable[..., R], *args: Any) -> Job[R]:
        self._jobs.append(job := Job(work, *args))
        return job


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """`work` for each item. They start in their order, and no more do after a failure."""
    waiting = deque(enumerate(items))
    results: dict[int, R] = {}

    def take_items() -> None:
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = work(item)
        finally:
            waiting.clear()

    with Workers() as pool:
        helpers = [pool.submit(take_items) for _ in range(min(threads, len(items)) - 1)]
        take_items()
    for helper in helpers:
        helper.result()
    return [results[position] for position in range(len(items))]
