"""A described function of JAX is traced once, and again whenever its stored program might be wrong."""

import jax
import numpy as np
import pytest

from solvers.runtime import accelerator, programs  # noqa: F401  The first turns on float64.

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="programs are kept only for the CPU")


def test_a_stored_program_is_used_only_while_it_is_right(tmp_path, monkeypatch):
    monkeypatch.setattr(programs, "cache_folder", lambda: tmp_path)
    offset = np.random.default_rng().uniform()  # So the program is new to JAX's own cache.

    def is_traced(factor, count):
        traces = []

        def scaled(x):
            traces.append(x)
            return {"y": factor * x + offset}

        x = np.arange(float(count))
        found = programs.program_for(programs.described(scaled, factor), (x,), None)(x)
        np.testing.assert_allclose(found["y"], factor * x + offset)
        return bool(traces)

    assert [is_traced(2, 3), is_traced(2, 3)] == [True, False]
    assert [is_traced(5, 3), is_traced(2, 4), is_traced(5, 3)] == [True, True, False]
    monkeypatch.setattr(programs, "_digest", lambda package: "the source after an edit")
    assert [is_traced(2, 3), is_traced(2, 3)] == [True, False]
    for path in (tmp_path / "programs").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    assert is_traced(2, 3)
    is_traced(2, 3)  # Whether or not the program could be written again, it is right.
