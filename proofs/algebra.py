"""The symbols of the proofs, and exact checks of identities between them.

``R`` stands for r^t. A closed form is then a rational function, and so is its induction step,
which therefore holds for every t if it cancels to 0.
"""

from __future__ import annotations

from sympy import Expr, cancel, symbols

from proofs.checks import ALGEBRA, Check, compare

alpha, theta, a0, R = symbols("alpha theta a_0 R", positive=True)
r = 1 - alpha
# The sum of the squared weights of the outcomes.
SQUARES = alpha * (1 - R**2) / (2 - alpha)


def identity(claim: str, *differences: Expr) -> Check:
    """All of these must be 0. The observed value is how many are not."""
    left = sum(cancel(difference) != 0 for difference in differences)
    return compare(claim, 0, left, 0, method=ALGEBRA)


def induction(claim: str, form: Expr, first: Expr, following: Expr, shrink: Expr = r) -> Check:
    """``form`` is ``first`` at t = 0, and ``following`` a step later, when R has shrunk."""
    return identity(claim, form.subs(R, 1) - first, form.subs(R, shrink * R) - following)


def implements(name: str, value: float, form: Expr, at: dict[Expr, float]) -> Check:
    """The function that users call gives the value of the form that was proved."""
    exact = float(form.evalf(30, subs=at))
    return compare(f"theory.{name}", exact, value, 1e-9 * abs(exact), method=ALGEBRA)
