"""The step of a sampled law, which is one sample of `es.laws.sampling`."""

from __future__ import annotations

from es.laws.sampling import sampled
from es.linear.generator import END, START, AbstractGenerator, Slots, origin
from solvers.plant.notation import symbol
from solvers.runtime.symbolic import sp


class SampledStep(AbstractGenerator):
    """The plant is a convolution with its response to one held sample, which `es.linear.holding` gives."""

    stages = 1

    def own_slots(self, known: Slots) -> Slots:
        return {}

    def advance(self) -> str:
        given = self.given()
        update = sampled(self.law)
        known = {name: value for name, value in given.state.items() if isinstance(name, sp.Expr)}
        known |= given.known[START]
        known |= dict(zip(update.buffers, given.past, strict=False))

        # One call assigns all, so that they share their common terms.
        wanted = [self.command - origin]
        wanted += [buffer.source for buffer in update.buffers.values()]
        wanted += [register.next for register in update.states.values()]
        z, *found = self.writer.let(*(expression.xreplace(known) for expression in wanted))
        integrands = found[: len(self.law.means)]
        sources = found[len(self.law.means) : len(update.buffers)]
        changed: Slots = dict(zip(update.states, found[len(update.buffers) :], strict=True))

        # A delay of one sample reads the source that has just been computed.
        for i, (name, source) in enumerate(zip(self.law.delays, sources, strict=True)):
            changed[name] = given.known[END][name] + symbol(f"newest{i}") * source
        output = symbol("recent_0") * z + given.tap(END) + given.ripple(END)
        changed |= self.measured(output, given.known[END])
        return self.finish(given, changed, integrands, (z, z), sources)
