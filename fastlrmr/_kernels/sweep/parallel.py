"""Run the tasks of a kernel on Numba's threads.

One parallel loop serves every kernel, which it calls by address with a pointer to the arguments.
A plain call would compile that loop for each kernel, and optimise the kernel three more times.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ..._base.threads import acquire_thread_team
from .jit import compiled, require_jit
from .tiles import INDEX

PARALLEL_BYTES = 1 << 20  # below this, threads save next to nothing

_addresses: dict[tuple[Any, ...], int] = {}


_TASK_FUNCTION = ir.FunctionType(INDEX, [INDEX, INDEX])  # (closure, task) -> 1 if it failed


@intrinsic
def _create_closure(_: Any, address: Any, work: Any, out: Any) -> Any:
    """Return the addresses of a task function, and of the stack copy of the arguments for it."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        closure = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, args))
        function = ir.Function(
            builder.module, _TASK_FUNCTION, builder.module.get_unique_name("task")
        )
        function.linkage = "internal"
        inner = ir.IRBuilder(function.append_basic_block())
        stored = inner.load(inner.inttoptr(function.args[0], closure.type))
        kernel, *arguments = (inner.extract_value(stored, index) for index in range(len(args)))
        kinds = (*signature.args[1:], types.int64, types.int64)
        kernel_type = context.call_conv.get_function_type(types.none, kinds)
        status, _ = context.call_conv.call_function(
            inner,
            inner.inttoptr(kernel, kernel_type.as_pointer()),
            types.none,
            kinds,
            [*arguments, function.args[1], INDEX(1)],
        )
        inner.ret(inner.zext(status.is_error, INDEX))
        addresses = [builder.ptrtoint(value, INDEX) for value in (function, closure)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(types.int64, work, out), generate


@intrinsic
def _call_task(_: Any, function: Any, closure: Any, task: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.call(builder.inttoptr(args[0], _TASK_FUNCTION.as_pointer()), args[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@compiled(parallel=True)
def _run_closure(function: int, closure: int, task_count: int) -> int:
    failure_count = 0
    for task in numba.prange(task_count):
        failure_count += _call_task(function, closure, np.int64(task))
    return failure_count


@compiled()
def _run_kernel(address: int, work: Any, out: Any, task_count: int) -> int:
    function, closure = _create_closure(address, work, out)
    return _run_closure(function, closure, task_count)


def _run_on_team(run_loop: Any, arguments: tuple[Any, ...], n_threads: int | None) -> bool:
    """Run a parallel loop. Return False, with nothing done, if only one thread may be used."""
    # This also loads the threading layer, which Numba omits for a cached caller of a parallel loop.
    default_count = numba.get_num_threads()
    thread_count = min(n_threads or default_count, numba.config.NUMBA_NUM_THREADS)
    with acquire_thread_team(thread_count > 1) as is_granted:
        if not is_granted:
            return False
        if thread_count != default_count:
            numba.set_num_threads(thread_count)
        try:
            failure_count = run_loop(*arguments)
        finally:
            if thread_count != default_count:
                numba.set_num_threads(default_count)
    if failure_count:
        raise MemoryError("a kernel could not allocate its workspace")
    return True


def run_task_function(function: int, job: int, task_count: int, n_threads: int | None) -> bool:
    """Run a `Task` of runtime.pxd in parallel. Return False if the caller must run it serially."""
    return _run_on_team(_run_closure, (function, job, task_count), n_threads)


def _get_kernel_address(kernel: Any, work: Any, out: Any) -> int:
    precision = kernel, type(work.entry), out[0].dtype, np.ndim(work[-1])
    if precision not in _addresses:
        require_jit()
        signature = tuple(map(numba.typeof, (work, out, 0, 0)))
        kernel.compile(signature)
        built = kernel.overloads[signature]
        _addresses[precision] = built.library.get_pointer_to_function(built.fndesc.llvm_func_name)
    return _addresses[precision]


def run_tasks(
    kernel: Any, work: Any, out: Any, tasks: int, size: float, n_threads: int | None = None
) -> None:
    """Run `kernel(work, out, first task, count)` over all tasks, which cover `size` bytes of A.

    All arrays must be C-contiguous. The types of `work.entry` and `out[0]`, and the number of axes
    of `work[-1]`, must fix the other types.
    """
    if size >= PARALLEL_BYTES:
        arguments = _get_kernel_address(kernel, work, out), work, out, tasks
        if _run_on_team(_run_kernel, arguments, n_threads):
            return
    kernel(work, out, 0, tasks)
