"""Deep networks whose weights are all trained: the PINNs of Raissi, Perdikaris and Karniadakis (JCP 378, 2019).

In the order of a call, which starts in `planner.py`:

    problems      the equations that a network is to satisfy
    scaling       the sizes of their unknowns and residuals
    formulation   the network's inputs and outputs, and the terms of its loss
    jets          the derivatives in those terms
    recipe        one member's arrays, and one step
    training      the loop over steps and members
    reading       the dither that a network gives
    estimate      the error of that dither
    network       the trained network, as the user gets it

`parts.py` says what a deep method is made of.
"""
