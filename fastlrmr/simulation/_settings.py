"""Sort the settings of one cell by the function that takes them."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._base.validation import check_choice, check_count
from .._problems import make_problem
from .._recover import recover
from .._solver.options import Options
from ..attacks._adversary import Adversary
from ._anatomy import SCALARS
from ._scenario import SPREADS, Scenario

_Factory = Callable[..., Any]


def _keywords(function: _Factory) -> dict[str, inspect.Parameter]:
    """Return the parameters that a setting can fill."""
    return {
        name: parameter
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and name not in ("A", "Y", "seed")
    }


_PROBLEM, _SOLVER = _keywords(make_problem), _keywords(recover)
_CENTRE = [
    field.name for field in fields(Options) if field.name in _SOLVER and field.name != "rank"
]
_ADVERSARY = ("redraw", "spare_start")
_OWN = (
    "problem", "solver", "solver_rank", "rounds", "attack", "attackers", *_ADVERSARY, "poison",
    *SPREADS,
)  # fmt: skip


@dataclass(frozen=True)
class Cell:
    """One combination of settings."""

    labels: dict[str, Any]  # what the table shows
    values: dict[str, Any]
    factory: _Factory
    problem: dict[str, Any]  # for the factory
    scenario: Scenario
    solver: dict[str, Any]  # the options of `recover`, and any custom "solver"

    @property
    def problem_key(self) -> str:
        """The same for all cells that can share their problems."""
        settings = sorted(self.problem.items())
        known = [(name, v if isinstance(v, SCALARS) else [id(v)]) for name, v in settings]
        return repr([id(self.factory), known])


def make_cell(labels: dict[str, Any], values: dict[str, Any]) -> Cell:
    """Return the cell, or raise now what would otherwise fail in every trial."""
    factory = make_problem if values.get("problem") is None else values["problem"]
    problem = _for_factory(factory, values)
    Options(**_among(values, _CENTRE))
    return Cell(labels, values, factory, problem, _scenario(values), _for_solver(values))


def _among(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _for_factory(factory: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that it names and, if it has **kwargs, those that are not for others."""
    signature = inspect.signature(factory).parameters if callable(factory) else {}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.values())
    if not (takes_any or "seed" in signature):
        raise ValueError(f"problem must be a function with a parameter `seed`; got {factory!r}")
    named = _keywords(factory)
    known = dict.fromkeys([*named, *_SOLVER, *_OWN])
    passed_on = [name for name in values if takes_any and (name in _PROBLEM or name not in known)]
    for name in values:
        if name not in passed_on:
            check_choice("each setting", name, known)
    required = [name for name, parameter in named.items() if parameter.default is parameter.empty]
    if missing := [name for name in required if name not in values]:
        raise ValueError(f"the grid must give {', '.join(required)}; it lacks {', '.join(missing)}")
    return _among(values, [*named, *passed_on])


def _check_custom_solver(solver: Any) -> None:
    try:
        inspect.signature(solver).bind("group", "rank", adversary=None, callback=None, seed=0)
    except TypeError as error:
        raise ValueError(
            f"solver must be None, or a function (group, rank, *, adversary, callback, seed); "
            f"got {solver!r}: {error}"
        ) from None


def _for_solver(values: Mapping[str, Any]) -> dict[str, Any]:
    solver = _among(values, _SOLVER)
    if values.get("solver") is not None:
        _check_custom_solver(values["solver"])
        solver["solver"] = values["solver"]
    if "solver_rank" in values:
        solver["rank"] = values["solver_rank"]
    if values.get("rounds") is not None:
        check_count("rounds", values["rounds"], 1)
        _set(solver, "rounds", max_iter=values["rounds"], tol=0.0)
    if values.get("attack") is not None:
        adversary = Adversary(values["attack"], _attackers(values), **_among(values, _ADVERSARY))
        _set(solver, "attack", adversary=adversary)
    return solver


def _set(solver: dict[str, Any], setting: str, **options: Any) -> None:
    for name in options:
        if solver.get(name) is not None:
            raise ValueError(f"{setting} sets {name}, so the grid must give only one of the two")
    solver.update(options)


def _scenario(values: Mapping[str, Any]) -> Scenario:
    if values.get("noise_spread", 1) != 1 and "noise" not in values:
        raise ValueError("noise_spread multiplies noise, so the grid must give that too")
    poisoned = () if values.get("poison") is None else _attackers(values)
    return Scenario(**_among(values, ("noise", "poison", *SPREADS)), poisoned=poisoned)


def _attackers(values: Mapping[str, Any]) -> tuple[int, ...]:
    given = values.get("attackers", 1)
    if np.iterable(given):
        return tuple(Adversary("zero", list(given)).nodes)  # which checks and sorts them
    check_count("attackers, unless it lists nodes,", given, 0)
    return tuple(range(given))
