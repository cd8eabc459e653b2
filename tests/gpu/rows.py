import numpy as np


def assert_same_rows(found, wanted):
    """Two batches of loops have the same verdicts, and the same figures but for round-off."""
    assert list(found.verdicts.status) == list(wanted.verdicts.status)
    assert found.figures.keys() == wanted.figures.keys()
    for name, column in wanted.figures.items():
        np.testing.assert_allclose(found.figures[name], column, rtol=0, atol=1e-10, err_msg=name)
