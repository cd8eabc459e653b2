"""Forward solves: an input and an initial state in, Θ(t) and an estimate of its error out.

arguments ──► Request ──► a Problem for each member ──► levels of a Scheme ──► Solution

driver.py      `solve`, the public call
request.py     reads the arguments, with `posing.py` for inputs and `starts.py` for initial states
interval.py    solves a batch on an interval; `solvers.plane.forward` does that on a rectangle
planning.py    the true dither and the periodic state, where the request leaves them out
members.py     poses one member's `Problem`
families.py    chooses the `Scheme`, from `mol/` or `fd/`
refinement.py  runs ever finer levels until they agree
judging.py     adds the errors that refinement cannot see, and gives the verdict
"""
