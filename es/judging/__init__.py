"""The verdict on a loop: `ok` means that it is drawn to the optimum, and stays near it.

verdict.py      the entry: the tests in their order
case.py         all that is known of the loops besides their runs
course.py       a run's period means, boiled down to a few numbers
attraction.py   whether the optimum draws a loop to it: from its run, or else from a trial
noise.py        how far noise spreads a loop
moving.py       the frame in which a moving optimum stands still
reasons.py      the wording of failures and remedies
tolerance.py    the numerical error that a run may have
"""
