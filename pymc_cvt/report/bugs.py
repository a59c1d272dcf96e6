"""Words for what the trials of a model's variables show."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pymc_cvt.report.result import Finding
from pymc_cvt.report.text import listed

if TYPE_CHECKING:
    from pymc_cvt.model.conditional import Conditional
    from pymc_cvt.model.forward import Masses
    from pymc_cvt.model.trial import Move, Outcome

# More than this share of draws without density is no accident of rounding.
IMPOSSIBLE = 0.001
# A mass is wrong if it is this far from 1, and ten times further than its error.
MASS_ERROR = 1e-3

# How the generator's draws differ if a term's mean is negative, and if it is positive.
_DRAWS = {
    "location": ("lie higher", "lie lower"),
    "scale": ("are wider", "are narrower"),
    "balance": ("are narrower", "are wider"),
    "skew": ("lean further to the right", "lean further to the left"),
    "tails": ("have heavier tails", "have lighter tails"),
    "dependence": ("have elements that are more correlated", "have elements that are less correlated"),
}


def describe(family: "Conditional", move: "Move") -> str:
    """Name the parameters of a move, and the variables that drive them."""
    names = listed([family.parameters[k].name for k in move.parameters])
    if not move.parents:
        return f"the constant {names}"
    parents = listed(list(move.parents))
    return names if names == parents else f"{names} (from {parents})"


def of_outcome(name: str, family: "Conditional", outcome: "Outcome") -> list[Finding]:
    """The faults that are no matter of chance."""
    findings = []
    if outcome.impossible > max(IMPOSSIBLE * outcome.values, 4):
        message = (
            f"{outcome.impossible / outcome.values:.1%} of its generator's draws have no density. "
            "Compare the bounds of the two. Posteriors are affected if the density's are wrong."
        )
        findings.append(Finding(name, "density", f"{name}: {message}"))
    for move, error in outcome.gradients.items():
        # Nothing follows the gradient in a constant.
        if error and (move is None or move.parents or not family.parents):
            fault = f"differs from finite differences by {error:.0%} of its usual size" if error < np.inf else "is not finite"
            message = (
                f"the gradient in {describe(family, move) if move else 'its value'} {fault}. Posteriors "
                "from exact samplers are not affected, but NUTS is slowed and variational fits are wrong."
            )
            findings.append(Finding(name, "gradient", f"{name}: {message}"))
    return findings


def of_identities(name: str, identities: pd.DataFrame, alpha: float, observed: bool) -> list[Finding]:
    """The likely bug behind one variable's failing identities."""
    ranked = identities.iloc[np.argsort(-identities["statistic"].abs(), kind="stable")]
    flags = ranked[ranked["adjusted"] < alpha]
    if flags.empty:
        return []
    # Once the variable has failed, weaker evidence is enough to say where.
    hints = ranked[(ranked["adjusted"] < alpha) | (ranked["pvalue"] * len(ranked) < 0.01)]
    value, moved = hints[hints["family"] == "value"], hints[hints["family"] != "value"]
    random = moved[moved["family"] == "parameter"]
    blamed = random if len(random) else moved
    strength = blamed["statistic"].abs()
    parameters = listed(list(blamed["parameter"][strength >= strength.max() / 2].unique()))
    if value.empty:
        bug = f"its density's total mass changes with {parameters}: the normalising constant is missing or wrong"
        effect = "are affected" if len(random) else "are not affected while that stays a constant"
        return [Finding(name, "density", f"{name}: {bug}. Posteriors {effect}.")]

    field = value["identity"].iloc[0].removesuffix(" by element")
    bug = f"its generator's draws {_DRAWS[field][bool(value['estimate'].iloc[0] > 0)]} than its density says"
    if field == "dependence":
        hint = "Look for a draw that is shared between elements, or a covariance that differs"
    elif len(moved):
        hint = f"Check how each uses {parameters}, and the density's support and normalising constant"
    else:
        hint = "Look for a missing factor that depends on the value alone, such as a Jacobian"
    if observed and random.empty:
        effect = "not affected, as far as was seen: the density responds rightly to every unknown"
    else:
        effect = "affected if the density is the wrong one, and predictions if the generator is"
    return [Finding(name, "density", f"{name}: {bug}. {hint}. Posteriors are {effect}.")]


def _sure(masses: "Masses") -> np.ndarray:
    return np.where(masses.errors < 0.01, masses.values, np.nan)


def of_masses(name: str, masses: "Masses | None") -> list[Finding]:
    """The fault of a density whose mass is not 1."""
    if masses is None:
        return []
    values, least = _sure(masses), MASS_ERROR + 10 * np.nanmax(masses.errors, initial=0, where=masses.errors < 0.01)
    if not (np.abs(values) > least).any():
        return []
    bug = f"its density integrates to {np.exp(values[np.nanargmax(np.abs(values))]):.3g}, not 1"
    if np.nanmax(values) - np.nanmin(values) > least:
        after = values[len(values) - len(masses.names) :]
        drivers = [n for n, value in zip(masses.names, after, strict=True) if abs(value - values[0]) > least]
        effect = f"It changes with {listed(drivers or masses.names)}, so posteriors are affected"
    else:
        effect = "It is the same for all values of the unknowns, so posteriors are not affected"
    return [Finding(name, "density", f"{name}: {bug}: the normalising constant is missing or wrong. {effect}.")]


def without_generator(masses: "Masses | None") -> str:
    """Why a variable that cannot be drawn is not fully tested."""
    if masses is None or np.isnan(_sure(masses)).all():
        return "it lacks a generator or a density, and its mass cannot be found by quadrature"
    return "it has no generator; only its normalisation was checked, by quadrature. Give it `random`"
