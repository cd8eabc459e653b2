"""Batches of closed loops on nonlinear plants, with eight members in the lanes of each vector.

Let p(t; r) be the plant's periodic motion with the output at r + a sin ωt. A true dither holds the plant near
p(t; Z), so only the deviation w = u − p(t; Z) is stepped:

    w′ = f(p + w) − f(p) − U ∂p/∂r,    Θ = Z + a sin ωt + (the output's share of w)

As the loop settles, w and U vanish, and every error of p and of the grid vanishes with them. So a few points and
steps are enough, and p may be rough: it is planned once for the batch, and interpolated between its members.

    choice, form             which loops are taken, and their plant solved for its rates
    running, grouping        a batch is cut into groups that share a plan, and its runs are judged
    refining, levels         a group runs at ever finer resolutions
    simulation               one run: p from `reference` on a `lattice`, the grid's `modes`, and `starting` values
    given, inputs            a dither that the user gives, and θ in the last period
    formulas, stage, march   the generated code: its equations, a stage of the `scheme`, and the loop over steps
    xla                      the same run for a GPU
"""
