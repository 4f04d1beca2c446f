"""The fast parts, each against a slow and obvious twin."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nnunet_organbench.metrics import shapes
from nnunet_organbench.metrics.distances import measure
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.masks import paint
from nnunet_organbench.metrics.runs import Layout, encode
from nnunet_organbench.metrics.surfaces import find_surface
from nnunet_organbench.metrics.sweep import nearest_offsets

AXES = (0, 1, 2)


def mask_of(array, frame):
    runs = encode([array.ravel()], lambda values: values.astype(np.uint8), Layout(array.shape))
    return paint(list(runs.values()), frame)


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">u2", "i4", "f4", ">f8", "i8"])
@pytest.mark.parametrize("size", [1, 2, 63, 64, 65, 1000])
def test_runs_give_back_the_labels_whatever_the_type_and_slabs(dtype, size):
    rng = np.random.default_rng(size)
    labels = np.repeat(rng.integers(4, size=size), rng.geometric(0.1, size))[:size]
    slabs = [slab for slab in np.array_split(labels.astype(dtype), 3) if slab.size]
    decoded = np.zeros_like(labels)
    for label, runs in encode(slabs, lambda v: v.astype(np.uint8), Layout((1, 1, size))).items():
        for start, stop in zip(runs.starts, runs.stops, strict=True):
            decoded[start:stop] += label
    assert np.array_equal(decoded, labels)


@pytest.mark.parametrize("seed", range(20))
def test_masks_in_different_boxes_intersect_and_subtract_as_arrays_do(seed):
    rng = np.random.default_rng(seed)
    one, other = np.zeros((2, 8, 9, 300), bool)
    for array in (one, other):
        box = tuple(slice(*sorted(rng.choice(size + 1, 2, replace=False))) for size in array.shape)
        array[box] = rng.random(array[box].shape) < 0.6
    frame = Frame(one.shape, (1, 1, 1), AXES)
    first, second = mask_of(one, frame), mask_of(other, frame)
    assert (first.count, first.overlap(second)) == (one.sum(), (one & other).sum())
    assert first.without(second).count == (one & ~other).sum()


@pytest.mark.parametrize("seed", range(30))
def test_the_search_and_the_sweep_each_find_the_nearest_point(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, [40, 70, 150])
    frame = Frame(shape.tolist(), rng.uniform(0.5, 3, 3).tolist(), AXES)
    surfaces = []
    for _ in range(2):
        array = np.zeros(shape, bool)
        array[tuple(rng.integers(shape, size=(rng.choice([1, 5, 300]), 3)).T)] = True
        surfaces.append(find_surface(mask_of(array, frame), frame, elements=seed % 2 == 0))
    source, target = surfaces
    expected = cdist(*(each.points[:, :3] * frame.steps_mm for each in surfaces)).min(axis=1)

    offsets = nearest_offsets(source.points, target.bits, frame.steps_mm)
    assert np.linalg.norm(offsets * frame.steps_mm, axis=1) == pytest.approx(expected, abs=1e-9)
    measured, _ = measure(source, target, frame).by_point()
    assert np.sort(measured) == pytest.approx(np.sort(expected), abs=1e-9)


def test_two_threads_measure_two_shapes_at_once(monkeypatch):
    both = threading.Barrier(2)
    monkeypatch.setattr(shapes, "find_spans", lambda _: both.wait(5))

    with ThreadPoolExecutor(2) as pool:
        arrivals = pool.map(lambda _: shapes.Shape(None, None, None).spans, range(2))

    assert sorted(arrivals) == [0, 1]
