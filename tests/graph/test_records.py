"""Records behave as frozen dataclasses do."""

import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace
from typing import ClassVar

import pytest

from symgraph.graph.records import record


@record
class Point:
    x: int
    y: int = 2
    label: str = field(default="", kw_only=True)
    kind: ClassVar[str] = "point"


@record
class Alike(Point):
    pass


@dataclass(frozen=True)
class Deeper(Point):
    z: int = 3


def test_fields_are_the_identity():
    assert Point(1) == Point(y=2, x=1) == pickle.loads(pickle.dumps(Point(1)))
    assert len({Point(1), Point(1, 2), Point(1, 3), Point(1, label="a"), Alike(1)}) == 4
    assert repr(replace(Alike(1, label="a"), y=5)) == "Alike(x=1, y=5, label='a')"
    assert repr(Deeper(0, 1)) == "Deeper(x=0, y=1, label='', z=3)"


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [((), {}), ((1, 2, "a"), {}), ((1,), {"x": 1}), ((), {"z": 1}), ((1,), {"kind": ""})],
)
def test_wrong_arguments_are_refused(args, kwargs):
    with pytest.raises(TypeError, match=r"Point takes one value for each of \(x, y, label\)"):
        Point(*args, **kwargs)


def test_a_record_cannot_change():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(FrozenInstanceError):
        del Point(1).x
