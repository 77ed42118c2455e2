"""What the Cython kernels take from Numba: vector code for this CPU, and threads."""

from .parallel import PARALLEL_BYTES, run_task_function
from .philox import get_generator_address
from .products import get_product_addresses


cdef Products load_products(Py_ssize_t working_size, Py_ssize_t entry_size) except *:
    """Return the products for these sizes of a real number in the arithmetic and in `a`."""
    cdef size_t dots, combination
    dots, combination = get_product_addresses(working_size, entry_size)
    return Products(<Product> dots, <Product> combination)


cdef Generator load_generator(Py_ssize_t entry_size) except NULL:
    return <Generator> <size_t> get_generator_address(entry_size)


cdef int run_tasks(Task task, void* job, Py_ssize_t count, double byte_count, n_threads) except -1:
    """Run every task of a job that covers `byte_count` bytes."""
    cdef Py_ssize_t index
    cdef int64_t failure_count = 0
    if count > 1 and byte_count >= PARALLEL_BYTES:
        if run_task_function(<size_t> task, <size_t> job, count, n_threads):
            return 0
    with nogil:
        for index in range(count):
            failure_count += task(job, index)
    if failure_count:
        raise MemoryError("a kernel could not allocate its workspace")
    return 0
