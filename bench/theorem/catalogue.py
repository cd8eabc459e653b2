"""The checks that apply to a plant, chosen by its structure. docs/bounds.md derives each expected slope."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from bench.theorem.check import GROWTH, Check, fit
from bench.theorem.fields import field_norms
from solvers import Array, Plant, Values, collocation
from solvers.linear.response import Response
from solvers.linear.routes import Route
from solvers.parameters import take
from solvers.plane.system import PlaneSystem
from solvers.planning.truth import transfer_matrix
from solvers.system.scales import coefficients

_DOUBLINGS = 2.0 ** np.arange(5)
_QUIET = 0.0125
"""The parametric forcing below which the paper's law is in its asymptotic regime."""


@dataclass(frozen=True)
class Catalogue:
    """The checks around the loop `nominal`, a batch of one. `grids` replaces the sweep of "omega", "a" or "K".

    Frequencies and amplitudes are counted in the plant's own units, `_rate` and `_size`. At the paper's settings
    both are 1.
    """

    plant: Plant
    nominal: Values
    grids: Values
    response: Response

    def __iter__(self) -> Iterator[Check]:
        yield from self._at_the_optimum()
        yield from self._against_amplitude()
        if self.plant.system.time_invariant:
            yield from self._against_frequency()
            yield self._decay()
            yield from self._printed_law()
            if self._pure_delay:
                yield from self._ripple_behind_a_delay()

    def _at_the_optimum(self) -> Iterator[Check]:
        """The slopes of Θ, y and θ are blind to a wrong dither. These two checks are not."""
        a, H, omega = self._numbers("a", "H", "omega")
        small = a * (5e-6 if self.plant.system.time_invariant else 1e-3)
        check = partial(Check, against="", by_run=True)
        allowed = min(self._size * self._rate / omega, a / 100)
        yield check("vartheta-vanishes", "(4.1)", "sup_vartheta", expected=0, within=small, claimed=allowed)
        yield check("hessian-estimate", "(2.19)", "H_hat", expected=H, within=abs(H) * max(5e-4, small / a), claimed=H)

    def _against_amplitude(self) -> Iterator[Check]:
        steady = self.plant.system.time_invariant
        # The nominal a of a nonlinear plant may already be close to what its physics allows.
        a = self.grids.get("a", self._numbers("a")[0] * _DOUBLINGS[:4] / (4 if steady else 8))
        check = partial(Check, against="a", within=0.02, settings={"a": a}, by_run=not steady)
        yield check("Theta-vs-a", "(4.3)", "sup_Theta", expected=1, claimed=1)
        yield check("y-vs-a", "(4.4)", "sup_y", expected=2, claimed=2)
        if steady:
            # At a string's resonance the dither vanishes, and θ has no ripple in proportion to a.
            resonance = abs(np.cos(self._numbers("omega")[0] * self.response.delay[0]))
            if self.response.route is not Route.STRING or resonance > 1e-6:
                yield check("theta-vs-a", "(4.2)", "sup_theta", expected=1, claimed=1)
            cubic = {"a": a, "Q3": self._numbers("Q3")[0] or 0.2 * abs(self._numbers("H")[0]) / a.max()}
            yield Check(
                "cubic-bias-vs-a", "(4.3)", "sup_vartheta", "a", expected=2, within=0.05, claimed=1, settings=cubic
            )

    def _against_frequency(self) -> Iterator[Check]:
        lowest = max(self._numbers("omega")[0], 10 / self._length**2 if self._diffusive else 0)
        spread = _DOUBLINGS ** (0.25 if self._rings_at(16 * lowest) else 1)
        omega = self._frequencies(lowest * spread)
        check = partial(Check, against="omega", within=0.02, settings={"omega": omega})
        yield check("Theta-vs-omega", "(4.3)", "sup_Theta", expected=0, claimed=0)
        yield check("y-vs-omega", "(4.4)", "sup_y", expected=0, claimed=0)
        # The ripple of θ is the dither, whose amplitude is a/|P(iω)|.
        of_input = partial(check, "theta-vs-omega", "(4.2)", "sup_theta")
        if self._diffusive:
            growth = float(f"{fit(GROWTH, np.sqrt(omega / 2), 1 / self._gain(omega)).value:.4g}")
            yield of_input(against=GROWTH, expected=growth, within=0.02 * self._length, claimed=self._length)
        elif self.response.route in (Route.DELAY, Route.KERNEL):
            growth = round(fit("omega", omega, 1 / self._gain(omega)).value, 2) + 0.0  # The sum turns −0.0 into 0.0.
            yield of_input(expected=growth, claimed=np.inf)

    def _decay(self) -> Check:
        """The averaged loop decays at K|H| while that is slower than the plant and the law's filters."""
        omega, c, H = self._numbers("omega", "c", "H")
        lag = abs(self.response.lag[0])
        slowest = min(1 / (2 * lag + 2 * np.pi / omega), omega / 10, c)
        K = self.grids.get("K", slowest / abs(H) * _DOUBLINGS / 256)
        return Check("decay-vs-K", "(3.10)", "decay_rate", "K", expected=1, within=0.05, claimed=1, settings={"K": K})

    def _printed_law(self) -> Iterator[Check]:
        """Theorem 1 is about the law (3.20), at frequencies far above c."""
        (c,) = self._numbers("c")
        lowest = max(20 * c, 200 * self._rate, 200 / self._length**2 if self._diffusive else 0)
        if self._rings_at(lowest):
            return
        # On a rectangle, ground truth is lost in round-off once the plant passes less than about 1e-7.
        spread = _DOUBLINGS ** (1 / 8 if isinstance(self.plant.system, PlaneSystem) else 1 / 2)
        omega = self._frequencies(lowest * spread)
        sweep = self._quiet(omega=omega)
        check = partial(Check, where="(4.1)", against="omega", claimed=-1, settings=sweep, law="paper")
        yield check("U-vs-omega", quantity="sup_U", expected=-1, within=0.05)
        if self._diffusive and (slope := self._layer_slope(omega)) is not None:
            yield check("u-vs-omega", quantity="norm_u", expected=slope - 0.5, within=0.05)
            yield check("u_x-vs-omega", quantity="norm_u_x", expected=slope, within=0.05)
        if self._diffusive:  # Diffusion damps ϑ exponentially, so it is above round-off only at lower frequencies.
            yield from self._damped_ripple(self._frequencies(lowest / 2 * _DOUBLINGS**0.25))
        elif self.response.route is Route.KERNEL:
            yield from self._damped_ripple(omega)

    def _damped_ripple(self, omega: Array) -> Iterator[Check]:
        """Under the law (3.20), ϑ is the plant's response to the integral of the command U."""
        a, c, H, optimum = self._numbers("a", "c", "H", "Theta_star")
        y_star = self._level
        command = 2 * c * self._quiet_gain(omega=omega) * abs(y_star) / (a * np.hypot(c, omega))
        ripple = self._gain(omega) / abs(self.response.gain[0]) * command / omega
        round_off = 1e-9 * (self._size + abs(optimum) + abs(y_star / H) / (50 * a))
        # That formula for U holds only if y* outweighs the swing of the map.
        if ripple.min() > round_off and abs(y_star) > 3 * abs(H) * a**2:
            yield Check(
                "vartheta-vs-omega",
                "(4.1)",
                "sup_vartheta",
                against="omega",
                expected=round(fit("omega", omega, ripple).value, 2),
                within=0.1,
                claimed=-1,
                settings=self._quiet(omega=omega),
                law="paper",
            )

    def _ripple_behind_a_delay(self) -> Iterator[Check]:
        """A delay does not damp the ripple, so ϑ stays far above round-off."""
        c, H = self._numbers("c", "H")
        y_star = self._level
        check = partial(Check, where="(4.1)", quantity="sup_vartheta", against="omega", within=0.1, claimed=-1)
        washed: dict[str, ArrayLike] = {
            "omega": self._frequencies(4 * max(c, 10 * self._rate) * _DOUBLINGS[:4]),
            "omega_h": 2.5 * self._rate,
        }
        yield check("vartheta-vs-omega", expected=-2, settings=washed, law="washout")
        omega = self._frequencies(100 * self._rate * _DOUBLINGS[:4])
        yield check(
            "vartheta-vs-omega-with-c",
            expected=-1,
            settings=self._quiet(omega=omega, c=omega, a=self._size),
            law="paper",
        )
        a = self.grids.get("a", 0.2 * self._size * _DOUBLINGS[:3])
        if abs(y_star) > 3 * abs(H) * a.max() ** 2:
            sweep = self._quiet(a=a, omega=max(40 * c, 400 * self._rate))
            yield Check(
                "vartheta-vs-a",
                "(3.27)",
                "sup_vartheta",
                "a",
                expected=-1,
                within=0.15,
                claimed=-1,
                settings=sweep,
                law="paper",
            )

    def _quiet(self, **settings: ArrayLike) -> dict[str, ArrayLike]:
        """The settings of a sweep under the paper's law, with a y* and a K at which that law is stable."""
        return {**settings, "y_star": self._level, "K": self._quiet_gain(**settings)}

    def _quiet_gain(self, **settings: ArrayLike) -> float:
        """The nominal K, lowered as far as the paper's law needs in a sweep with these settings.

        y* forces the loop parametrically, in proportion to 2cK|y*|/(aω)². A delay passes that forcing on, and its
        mean effect, 8(cKy*/a²ω)², must then stay below the averaged loop's own stiffness cK|H|.
        """
        loop: dict[str, ArrayLike] = {**self.nominal, **settings}
        a, omega, c, H, K = (np.abs(loop[name]) for name in ("a", "omega", "c", "H", "K"))
        y_star = np.abs(self._level)
        with np.errstate(divide="ignore"):
            most = _QUIET * (a * omega) ** 2 / (2 * c * y_star)
            if not self._diffusive and self.response.route is not Route.KERNEL:
                most = np.minimum(most, 0.8 * H * (a**2 * omega / y_star) ** 2 / (8 * c))
        return float(f"{min(most.min(), K[0]):.6g}")

    def _numbers(self, *names: str) -> list[float]:
        return [float(self.nominal[name][0]) for name in names]

    @property
    def _rate(self) -> float:
        """The plant's own ω over the paper's."""
        return (self.plant.setting("dither.omega") or self._numbers("omega")[0]) / 10

    @property
    def _size(self) -> float:
        """The plant's own a over the paper's."""
        return (self.plant.setting("dither.a") or self._numbers("a")[0]) / 0.2

    @property
    def _level(self) -> float:
        """y* under the paper's law, which has no washout. Far above the map's swing it would leave only round-off."""
        H, y_star = self._numbers("H", "y_star")
        usual = 2.5 * abs(H) * self._size**2
        return y_star if abs(y_star) <= 100 * usual else usual

    @cached_property
    def _diffusive(self) -> bool:
        """Whether the plant is one field that diffuses, in any layers."""
        system = self.plant.system
        if not system.fields or self.plant.made_of:
            return False
        stated = [number for number, field in enumerate(system.fields) if field.name]
        mixed = any(term.in_x and term.in_t for term in system.terms.values())
        is_parabolic = all((system.fields[i].order, system.time_orders[i]) == (2, 1) for i in stated)
        return is_parabolic and not mixed and len(stated) == len(system.layers) and not system.states

    def _layer_slope(self, omega: Array) -> float | None:
        """The slope of ‖u_x‖ under a U that falls as 1/ω; None where the sweep is not in the limit that gives one.

        The field lives in a layer of width ω^(−1/2), and a flux input must first be integrated across it.
        """
        batch = {**take(self.nominal, np.zeros(len(omega), int)), "omega": omega}
        command = np.outer(1 / omega, [0, 1])  # No mean, and a first harmonic.
        norms = field_norms(self.plant, batch, command)
        found = fit("omega", omega, norms["norm_u_x"]).value
        limit = -0.75 if found > -1 else -1.25
        return limit if abs(found - limit) < 0.045 or "omega" in self.grids else None

    def _rings_at(self, omega: float) -> bool:
        """Whether the plant's modes still pass this frequency. Such a plant has no limit of large ω to check."""
        if self.response.route is not Route.MODES or self._diffusive:
            return False
        return bool(self._gain(np.array([omega]))[0] > 1e-3 * abs(self.response.gain[0]))

    @property
    def _pure_delay(self) -> bool:
        return self.response.route in (Route.DELAY, Route.STRING) and not self.response.reflection[0]

    @cached_property
    def _length(self) -> float:
        """∫ dx/√ε for the diffusivity ε, which plays the part of D in (4.2)."""
        system = self.plant.system
        if not self._diffusive:
            return 1.0
        points, weights = collocation.gauss(32)
        found = zip(system.partials, coefficients(system, self.nominal, points), strict=True)
        # The coefficients of each equation's own field, by the row and the orders in x and in t.
        own = {(p.row, p.term.in_x, p.term.in_t): value[0] for p, value in found if p.term.unknown == p.row}
        stated = [number for number, field in enumerate(system.fields) if field.name]
        depth = sum(weights @ np.sqrt(np.abs(own[i, 0, 1] / own[i, 2, 0])) for i in stated)
        return float(f"{depth:.12g}")

    def _gain(self, omega: Array) -> Array:
        """|P(iω)| without the inner loop."""
        with np.errstate(all="ignore"):
            batch = take(self.nominal, np.zeros(len(omega), int))
            return np.abs(transfer_matrix(self.plant, batch, omega)[:, 0, 0])

    def _frequencies(self, omega: Array) -> Array:
        """The user's grid, or else `omega`, moved clear of the frequencies that a kernel averages away."""
        if "omega" in self.grids:
            return self.grids["omega"]
        if self.response.route is not Route.KERNEL:
            return omega
        spacing = np.pi / self.response.delay[0]
        # A uniform kernel has its zeros at the even multiples of π/D.
        odd = (2 * np.floor(omega / spacing / 2) + 1) * spacing
        return np.where(omega > 2 * spacing, odd, np.minimum(omega, 1.5 * spacing + 0.01 * omega))
