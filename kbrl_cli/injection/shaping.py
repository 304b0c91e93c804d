"""Potential-based reward shaping, by the rules' `progress`."""


def shaping(before: float, after: float, gamma: float, final: bool) -> float:
    """γ·Φ(s′) − Φ(s), which leaves the best policy as it is (Ng et al. 1999).

    Φ(s′) counts as 0 after a `final` step, across which no value is bootstrapped.
    """
    return (0.0 if final else gamma * after) - before
