"""Which of the dithers that a user supplies serves which member."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from solvers import Array, Dither, Parameter, Plant, Values
from solvers.parameters import distinct, size, whole
from solvers.settings import column_names, is_open

if TYPE_CHECKING:
    from jaxtyping import Float, Int

MEMBER = "dither_member"
"""The setting that picks one of the dithers by its number."""


@dataclass(frozen=True)
class StoredDither:
    """Dithers that the user supplies, and the parameters that they were planned for, by key."""

    dither: Dither
    planned_for: Values

    @classmethod
    def of(cls, dither: Dither, plant: Plant) -> StoredDither:
        """With those of the dither's parameters that this plant has."""
        names = column_names(plant.dither_parameters)
        own = dither.planned_for
        planned_for = {key: own[name] for key, name in names.items() if name in own}
        return cls(dither, planned_for | {"omega": dither.omega})

    def sources(self) -> tuple[bytes, ...]:
        """The dithers' numbers, for `Task.sources`."""
        dither = self.dither
        arrays = (dither.omega, dither.harmonics, dither.slope, dither.span, dither.imaginary, *dither.further)
        return tuple(array.tobytes() for array in arrays if array is not None)

    def parameter(self) -> Parameter:
        meaning = "which of the given dithers to use; by default the first that was planned for this member"
        return Parameter(MEMBER, self._best_match, meaning, whole(0, len(self.dither) - 1))

    def own_matches(self, values: Values) -> Int[Array, " members"] | None:
        """The one dither that was planned for each member, if each has one."""
        keys = self._comparable(values)
        found = self._first_agreeing(values, keys)
        is_unambiguous = len(distinct(self.planned_for, keys)[0]) == len(self.dither)
        return found.astype(int) if is_unambiguous and np.isfinite(found).all() else None

    def _best_match(self, values: Values) -> Float[Array, " members"]:
        """The first dither that agrees with a member in all parameters, else in ω and the plant's, else in ω."""
        keys = self._comparable(values)
        choice = np.zeros(size(values))
        omega_alone = [key for key in keys if key == "omega"]
        omega_and_plant = [key for key in keys if key not in ("a", "r")]
        # From the loosest match to the strictest, each overriding the one before.
        for some in (omega_alone, omega_and_plant, keys):
            found = self._first_agreeing(values, some)
            choice = np.where(np.isnan(found), choice, found)
        return choice

    def _comparable(self, values: Values) -> list[str]:
        """The parameters that the dithers record and that the batch has already fixed."""
        return [key for key in self.planned_for if key in values and not is_open(values[key])]

    def _first_agreeing(self, values: Values, keys: list[str]) -> Float[Array, " members"]:
        """For each member the first dither with its values of `keys`, or NaN."""
        if not keys or len(self.dither) == 1:
            return np.zeros(size(values))
        planned = pd.DataFrame({key: self.planned_for[key] for key in keys})
        candidates = planned.drop_duplicates().reset_index(names=MEMBER)
        members = pd.DataFrame({key: values[key] for key in keys})
        return np.asarray(members.merge(candidates, "left", keys)[MEMBER], float)
