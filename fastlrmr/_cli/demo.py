"""`fastlrmr demo`: solve an attacked problem, and print the error, the time and the suspects."""

from argparse import Namespace
from functools import partial
from time import perf_counter

from .._problems import make_problem
from .._recover import recover
from ..attacks._adversary import Adversary

_N, _Q, _RANK, _M, _NODES = 300, 300, 4, 198, 6
_BYZANTINE_NODES = [1, 4]


def run_demo(arguments: Namespace) -> int:
    """Return 0 if the solve converged."""
    print(f"Recovering a {_N} x {_Q} matrix of rank {_RANK} from {_M} measurements a column.")
    print(f"Nodes {_BYZANTINE_NODES} of {_NODES} send the reverse gradient.")
    print("The first run compiles the kernels, which takes a while.", flush=True)
    problem, adversary = (
        make_problem(_N, _Q, _RANK, _M),
        Adversary("reverse_gradient", _BYZANTINE_NODES),
    )
    solve = partial(recover, problem.A, problem.Y, _RANK, nodes=_NODES, adversary=adversary)
    solve()  # so that the time below is the solver's, not the compiler's
    start_time = perf_counter()
    result = solve()
    seconds = perf_counter() - start_time
    print(f"\nerror   {problem.error(result.X):.1e}")
    print(f"time    {seconds:.3f} s, for {result.n_iter} rounds")
    print(f"caught  nodes {result.suspects}")
    return int(not result.converged)
