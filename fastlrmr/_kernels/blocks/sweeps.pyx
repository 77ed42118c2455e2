"""Check the arguments of a sweep, divide it into tasks, and gather their results."""

from libc.float cimport DBL_EPSILON, DBL_MAX, FLT_EPSILON, FLT_MAX
from libc.math cimport cbrt
from libc.stdint cimport int64_t
from libc.string cimport memset
from numpy cimport (
    NPY_FLOAT64,
    NPY_INT64,
    NPY_INTP,
    NPY_UINT8,
    PyArray_DATA,
    PyArray_ISCARRAY,
    PyArray_ITEMSIZE,
    PyArray_SIZE,
    PyArray_TYPE,
    import_array,
    ndarray,
)

from ..arena cimport ALIGNMENT, pad_bytes
from ..arrays cimport (
    check_size,
    convert_array,
    convert_doubles,
    convert_indices,
    create_matrix,
    create_stack,
    create_vector,
    get_doubles,
    get_indices,
    get_scalar_type,
    is_complex,
)
from ..loops cimport add_scaled
from ..sweep.runtime cimport Rows, Task, load_generator, load_products, run_tasks
from . cimport fit, residuals
from .posterior cimport read_model
from .precision cimport read_number
from .records cimport GAIN_COUNT, KEY, ROWS, STATISTIC_COUNT, STORED, TABLE_WIDTH, count_sums
from .workspace cimport Sweep, TaskRange

from ..sweep.parallel import PARALLEL_BYTES

import_array()

cdef enum:
    TASK_BYTES = 1572864
    MAX_TASK_COUNT = 96  # fixed, so that sums do not depend on the number of threads
    MIN_ROWS_PER_WIDTH = 128  # a task has its own gradient, which must stay small beside its rows


cdef class BlockTable:
    """Where the blocks of A are, and the products for the types of A and y.

    The caller keeps the matrices whose addresses the table holds.
    """

    cdef ndarray table
    cdef Sweep template
    cdef double mean_rows
    cdef object n_threads

    def __init__(self, table, Py_ssize_t working_size, Py_ssize_t entry_size, n_threads):
        cdef Sweep* sweep = &self.template
        cdef Py_ssize_t index, row_count = 0
        self.table = convert_array(table, NPY_INT64)
        self.n_threads = n_threads
        memset(sweep, 0, sizeof(Sweep))
        sweep.table = <int64_t*> PyArray_DATA(self.table)
        for index in range(self.table.shape[0]):
            row_count += sweep.table[index * TABLE_WIDTH + ROWS]
            sweep.max_rows = max(sweep.max_rows, sweep.table[index * TABLE_WIDTH + ROWS])
        self.mean_rows = row_count / <double> self.table.shape[0]
        sweep.working_size = working_size
        sweep.entry_size = entry_size
        sweep.model.epsilon = DBL_EPSILON if working_size == sizeof(double) else FLT_EPSILON
        sweep.max_value = cbrt(DBL_MAX if working_size == sizeof(double) else FLT_MAX)
        sweep.entry_products = load_products(working_size, entry_size)
        sweep.working_products = load_products(working_size, working_size)
        sweep.double_products = load_products(sizeof(double), sizeof(double))
        if sweep.table[KEY] != STORED:
            sweep.generate = load_generator(entry_size)


cdef class BlockSweep:
    """One read of some blocks: node l's are `block_indices[offsets[l] : offsets[l + 1]]`.

    Their equations are y = A basis b, after each node's gains and each row's weight. A `tangent` is
    a direction and coefficients, and replaces y by A direction b. One method may be called, once.
    """

    cdef Sweep sweep
    cdef BlockTable table
    cdef ndarray y
    cdef list arrays  # that the sweep points into
    cdef int scalar_type
    cdef Py_ssize_t node_count, block_count, task_count
    cdef double byte_count

    def __init__(
        self, BlockTable table, block_indices, offsets, ndarray y, row_weights, ndarray basis, gains, tangent
    ):
        cdef Sweep* sweep = &self.sweep
        sweep[0] = table.template
        self.table = table
        self.arrays = []
        self.y = convert_array(y, PyArray_TYPE(y))
        self.scalar_type = get_scalar_type(is_complex(y))
        self.node_count = len(offsets) - 1
        self.block_count = len(block_indices)
        sweep.parts = sweep.model.parts = 2 if is_complex(y) else 1
        sweep.n = sweep.parts * basis.shape[0]
        sweep.width = sweep.parts * basis.shape[1]
        sweep.y = <char*> PyArray_DATA(self.y)
        sweep.block_indices = <Py_ssize_t*> self.keep_array(convert_indices(block_indices))
        sweep.basis = <double*> self.keep_array(convert_array(basis, self.scalar_type))
        sweep.gains = self.read_doubles(gains, self.node_count * GAIN_COUNT)
        if row_weights is not None:
            sweep.row_weights = self.get_working_array(row_weights, PyArray_SIZE(y))
        if tangent is not None:
            sweep.direction = self.read_scalars(tangent[0], PyArray_SIZE(basis))
            sweep.tangent_coefficients = self.read_coefficients(tangent[1])
        self.plan_tasks(convert_indices(offsets))

    cdef void* keep_array(self, ndarray array) except? NULL:
        self.arrays.append(array)
        return PyArray_DATA(array)

    cdef double* read_doubles(self, array, Py_ssize_t size) except? NULL:
        return <double*> self.keep_array(check_size(convert_doubles(array), size))

    cdef double* read_scalars(self, array, Py_ssize_t size) except? NULL:
        return <double*> self.keep_array(check_size(convert_array(array, self.scalar_type), size))

    cdef double* read_coefficients(self, B) except? NULL:
        """Return the real form of each block's b."""
        cdef Py_ssize_t size = self.block_count * self.sweep.width // self.sweep.parts
        return self.read_scalars(B.conj() if self.sweep.parts == 2 else B, size)

    cdef char* get_working_array(self, ndarray array, Py_ssize_t size) except? NULL:
        """Return the entries of an array that has `size` real numbers in the working precision."""
        cdef Py_ssize_t parts = 2 if is_complex(array) else 1
        if not PyArray_ISCARRAY(array) or PyArray_ITEMSIZE(array) != parts * self.sweep.working_size:
            raise TypeError(f"expected a contiguous array in the precision of y, not {array.dtype}")
        return <char*> self.keep_array(check_size(array, size // parts))

    cdef int plan_tasks(self, ndarray offset_array) except -1:
        """Cut each node's blocks into equal runs: an even number in all, if the nodes are alike."""
        cdef const Py_ssize_t* offsets = get_indices(offset_array)
        cdef double row_count = self.block_count * self.table.mean_rows, tasks_per_block = 0
        cdef Py_ssize_t count, node, index, size
        self.byte_count = row_count * self.sweep.n * self.sweep.entry_size
        if self.byte_count >= PARALLEL_BYTES:
            count = <Py_ssize_t> min(
                self.byte_count / TASK_BYTES,
                row_count / max(self.sweep.width, 1) / MIN_ROWS_PER_WIDTH,
                <double> MAX_TASK_COUNT,
            ) // self.node_count
            count = max(count - count % 2, 1 + self.node_count % 2)
            tasks_per_block = min(count * self.node_count / <double> self.block_count, 1.0)
        count = self.node_count + <Py_ssize_t> (self.block_count * tasks_per_block + 1)
        cdef TaskRange* tasks = <TaskRange*> self.keep_array(create_matrix(count, 3, NPY_INTP))
        for node in range(self.node_count):
            size = offsets[node + 1] - offsets[node]
            count = max(<Py_ssize_t> (size * tasks_per_block + 0.5), 1)
            for index in range(count):
                tasks[self.task_count] = TaskRange(
                    node, offsets[node] + index * size // count, offsets[node] + (index + 1) * size // count
                )
                self.task_count += 1
        self.sweep.tasks = tasks
        return 0

    cdef int run_kernel(self, Task task) except -1:
        return run_tasks(task, &self.sweep, self.task_count, self.byte_count, self.table.n_threads)

    cdef int allocate_gradients(self) except -1:
        cdef Py_ssize_t stride = pad_bytes(self.sweep.n * self.sweep.working_size)
        cdef Py_ssize_t count = self.task_count * self.sweep.width
        cdef char* address = <char*> self.keep_array(create_vector(count * stride + ALIGNMENT, NPY_UINT8))
        self.sweep.gradients = Rows(address + ALIGNMENT - <size_t> address % ALIGNMENT, stride, count)
        return 0

    cdef ndarray sum_gradients(self):
        """Return each node's gradient, (L, n, r). The tasks are added in order."""
        cdef Py_ssize_t n = self.sweep.n, width = self.sweep.width, parts = self.sweep.parts
        cdef Py_ssize_t size = self.sweep.working_size, task, j, t
        cdef ndarray result = create_stack(self.node_count, n // parts, width // parts, self.scalar_type)
        cdef Rows rows = self.sweep.gradients
        cdef double* out
        cdef char* row
        for task in range(self.task_count):
            out = get_doubles(result) + self.sweep.tasks[task].node * (n // parts) * width
            for j in range(0, width, parts):
                row = rows.address + (task * width + j) * rows.stride
                if parts == 1:
                    for t in range(n):
                        out[t * width + j] += read_number(row, t, size)
                    continue
                for t in range(0, n, 2):
                    out[t // 2 * width + j] += read_number(row, t, size) + read_number(row + rows.stride, t + 1, size)
                    out[t // 2 * width + j + 1] += read_number(row + rows.stride, t, size) - read_number(row, t + 1, size)
        return result

    def fit_blocks(self, equations, likelihood, bint with_gradient, multipliers, search, residuals):
        """Return B, the statistics, each node's sums, and the gradients or None.

        For magnitudes, `search` is the phases, which are updated, and the starts.
        """
        cdef Sweep* sweep = &self.sweep
        cdef Py_ssize_t real_count = sweep.parts * PyArray_SIZE(self.y), sum_count = count_sums(sweep.width), task
        cdef ndarray B = create_matrix(self.block_count, sweep.width // sweep.parts, self.scalar_type)
        cdef ndarray statistics = create_matrix(self.block_count, STATISTIC_COUNT, NPY_FLOAT64)
        cdef ndarray sums = create_matrix(self.node_count, sum_count, NPY_FLOAT64)
        self.arrays.append(read_model(&sweep.model, likelihood, equations))
        sweep.B = get_doubles(B)
        sweep.statistics = get_doubles(statistics)
        sweep.sums = <double*> self.keep_array(create_matrix(self.task_count, sum_count, NPY_FLOAT64))
        if with_gradient:
            self.allocate_gradients()
        if multipliers is not None:
            sweep.multipliers = self.read_coefficients(multipliers)
        if search is not None:
            sweep.phases = self.get_working_array(search[0], real_count)
            sweep.start_count = len(search[1])
            sweep.starts = self.read_doubles(search[1], sweep.start_count * sweep.model.rank)
        if residuals is not None:
            sweep.residuals = self.get_working_array(residuals, real_count)
        self.run_kernel(fit.fit_blocks)
        for task in range(self.task_count):
            add_scaled(
                get_doubles(sums) + sweep.tasks[task].node * sum_count, 1, sweep.sums + task * sum_count, sum_count
            )
        gradients = self.sum_gradients() if with_gradient else None
        return B.conj() if sweep.parts == 2 else B, statistics, sums, gradients

    def factorize_blocks(self, equations, likelihood, Py_ssize_t height):
        """Return each block's transposed real factor, and the sum of its row weights."""
        cdef ndarray factors = create_stack(self.block_count, self.sweep.width + 1, height, NPY_FLOAT64)
        cdef ndarray row_counts = create_vector(self.block_count, NPY_FLOAT64)
        if height < min(self.sweep.width + 1, self.sweep.parts * self.sweep.max_rows):
            raise ValueError(f"a factor of {height} rows cannot hold these blocks")
        self.arrays.append(read_model(&self.sweep.model, likelihood, equations))
        self.sweep.factors = get_doubles(factors)
        self.sweep.row_counts = get_doubles(row_counts)
        self.sweep.factor_height = height
        self.run_kernel(fit.factorize_blocks)
        return factors, row_counts

    cdef ndarray project_residuals(self, B, limits):
        """Run the residual kernel, whose output is set. Return each block's ROOT_SUM."""
        cdef ndarray root_sums = create_vector(self.block_count, NPY_FLOAT64)
        self.sweep.B = self.read_coefficients(B)
        self.sweep.root_sums = get_doubles(root_sums)
        if limits is not None:
            self.sweep.outlier_limits = self.read_doubles(limits, self.block_count)
        self.run_kernel(residuals.project_residuals)
        return root_sums

    def compute_residuals(self, B, limits):
        """Return e at B, laid out like y, and the root sums."""
        cdef ndarray result = create_vector(PyArray_SIZE(self.y), PyArray_TYPE(self.y))
        self.sweep.residuals = <char*> PyArray_DATA(result)
        return result, self.project_residuals(B, limits)

    def compute_gradients(self, B, multipliers, limits):
        """Return each node's sum of -A^H e multiplier^H at B, and the root sums."""
        self.sweep.multipliers = self.read_coefficients(multipliers)
        self.allocate_gradients()
        root_sums = self.project_residuals(B, limits)
        return self.sum_gradients(), root_sums

    def project_back(self, B):
        """Return each block's A^H e at B."""
        cdef ndarray result = create_matrix(self.block_count, self.sweep.n // self.sweep.parts, PyArray_TYPE(self.y))
        self.sweep.back_projections = <char*> PyArray_DATA(result)
        self.project_residuals(B, None)
        return result

    def apply_weighted_grams(self):
        """Return each node's sum of A^H diag(y) A basis."""
        self.allocate_gradients()
        self.run_kernel(residuals.apply_weighted_grams)
        return self.sum_gradients()
