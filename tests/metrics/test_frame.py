import numpy as np
from surface_distance.lookup_tables import create_table_neighbour_code_to_surface_area

from nnunet_organbench.metrics.frame import area_table


def test_areas_equal_surface_distances_to_the_last_bit():
    for spacing_mm in np.random.default_rng(0).uniform(0.2, 6, (20, 3)).tolist():
        expected = create_table_neighbour_code_to_surface_area(spacing_mm)
        assert np.array_equal(area_table(spacing_mm), expected)
