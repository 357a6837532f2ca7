import numpy as np
import pytest

from memwarden.model import limits
from memwarden.retrieval.vectors import Vectors


@pytest.mark.parametrize("dimensions", [1, 3, 31, 384, 385, limits.EMBEDDING_DIMENSIONS])
def test_both_scans_are_exact_for_any_size_and_choice_of_passages(dimensions):
    rows = np.random.default_rng(dimensions).integers(-127, 128, (20, dimensions), np.int8)
    rows[:3] = [[127], [-127], [0]]
    vectors, wide = Vectors(dimensions), rows.astype(np.int64)
    for added in (rows[:1], rows[1:]):
        vectors.extend(added)
    assert np.array_equal(vectors.take(np.arange(20)), rows)
    assert np.allclose(vectors.inverse_norms.values, np.maximum((wide * wide).sum(axis=1), 1) ** -0.5)
    for query in (rows[:1], rows[1:2], rows[7:8]):
        for passages in (slice(None), np.array([5]), np.arange(1, 20)):
            dots, differing = (wide @ query[0].astype(np.int64)).astype(np.float32), (rows > 0) != (query > 0)
            assert np.array_equal(vectors.dots(query, passages), dots[passages])
            angles = np.pi * differing.mean(axis=1)[passages]
            assert np.allclose(vectors.rough_cosines(query, passages), np.pi / 2 - angles, atol=1e-6)
