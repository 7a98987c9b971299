"""How finely objectives are told apart. The choice of a step, the tables and the figure all use the same digits."""

import math

SIGNIFICANT = 12
# A perfect fit ends at a cost that is only rounding. Below this share of the starting cost, it counts as 0.
NOTHING = 1e-20


def as_printed(objective: float, start: float) -> float:
    return float(f"{objective:.{SIGNIFICANT}g}") if objective > NOTHING * start else 0.0


def last_digit(optimum: float, start: float) -> float:
    """The smallest gap to the optimum that the tables show."""
    if not as_printed(optimum, start):
        return NOTHING * (start or 1.0)
    return 10.0 ** (math.floor(math.log10(optimum)) + 1 - SIGNIFICANT)
