"""Select blocks. Those of node l run from bounds[l] to bounds[l + 1]."""

from libc.math cimport fabs
from numpy cimport NPY_FLOAT64, NPY_INTP, PyArray_DATA, PyArray_ITEMSIZE, PyArray_TYPE, import_array, ndarray

from ..arrays cimport convert_array, convert_indices, create_vector, get_doubles, get_indices, is_complex
from ..blocks.precision cimport read_number

import_array()

cdef double GOLDEN_RATIO = 0.6180339887498949


cdef Py_ssize_t find_coprime_stride(Py_ssize_t total) noexcept nogil:
    cdef Py_ssize_t stride = <Py_ssize_t> (total * GOLDEN_RATIO + 0.5), a, b
    while True:
        a, b = total, stride
        while b:
            a, b = b, a % b
        if a == 1:
            return stride
        stride += 1


def select_batch(ndarray bounds, Py_ssize_t first, Py_ssize_t count, Py_ssize_t slot_count):
    """Return the indices of the same part of every node's blocks, and the bounds of those.

    A node of `slot_count` blocks gives `count`, from position `first` of a cyclic order. That order
    strides by the golden ratio, which leaves the smallest gaps, since real data comes sorted.
    """
    bounds = convert_indices(bounds)
    cdef Py_ssize_t node_count = bounds.shape[0] - 1, node, i, total, stride, position
    cdef ndarray new_bounds = create_vector(node_count + 1, NPY_INTP)
    cdef const Py_ssize_t* starts = get_indices(bounds)
    cdef Py_ssize_t* offsets = get_indices(new_bounds)
    for node in range(node_count):
        total = starts[node + 1] - starts[node]
        offsets[node + 1] = offsets[node] + min((count * total + slot_count - 1) // slot_count, total)
    cdef ndarray result = create_vector(offsets[node_count], NPY_INTP)
    cdef Py_ssize_t* indices = get_indices(result)
    for node in range(node_count):
        total = starts[node + 1] - starts[node]
        stride = find_coprime_stride(total)
        position = first * total // slot_count * stride % total
        for i in range(offsets[node], offsets[node + 1]):
            indices[i] = starts[node] + position
            position += stride - (total if position + stride >= total else 0)
    return result, new_bounds


def count_batch_rows(ndarray row_counts, ndarray indices, ndarray bounds):
    """Return each node's number of rows in a batch, and at least 1."""
    row_counts = convert_indices(row_counts)
    indices = convert_indices(indices)
    bounds = convert_indices(bounds)
    cdef ndarray result = create_vector(bounds.shape[0] - 1, NPY_FLOAT64)
    cdef Py_ssize_t node, position, total
    for node in range(result.shape[0]):
        total = 0
        for position in range(get_indices(bounds)[node], get_indices(bounds)[node + 1]):
            total += get_indices(row_counts)[get_indices(indices)[position]]
        get_doubles(result)[node] = max(total, 1)
    return result


def sample_rows(ndarray y, ndarray y_starts, ndarray row_counts, ndarray bounds, Py_ssize_t count):
    """Return the block and the row in it of `count` + 1 rows of each node, for an even `count`.

    They are evenly spaced pairs, and then the row of the node's largest y. The rows of a pair are
    adjacent in one block, unless that has only one.
    """
    y = convert_array(y, PyArray_TYPE(y))
    y_starts = convert_indices(y_starts)
    row_counts = convert_indices(row_counts)
    bounds = convert_indices(bounds)
    cdef const Py_ssize_t* starts = get_indices(bounds)
    cdef const Py_ssize_t* lengths = get_indices(row_counts)
    cdef Py_ssize_t node_count = bounds.shape[0] - 1, parts = 2 if is_complex(y) else 1
    cdef Py_ssize_t size = PyArray_ITEMSIZE(y) // parts, node, block, total, skipped, index, i
    cdef ndarray block_array = create_vector(node_count * (count + 1), NPY_INTP)
    cdef ndarray row_array = create_vector(node_count * (count + 1), NPY_INTP)
    cdef Py_ssize_t* blocks = get_indices(block_array)
    cdef Py_ssize_t* rows = get_indices(row_array)
    cdef const char* values
    cdef double largest
    for node in range(node_count):
        total = 0
        largest = -1
        blocks[count] = starts[node]
        for block in range(starts[node], starts[node + 1]):
            total += lengths[block]
            values = <char*> PyArray_DATA(y) + get_indices(y_starts)[block] * parts * size
            for i in range(lengths[block] * parts):
                if fabs(read_number(values, i, size)) > largest:
                    largest = fabs(read_number(values, i, size))
                    blocks[count] = block
                    rows[count] = i // parts
        block = starts[node]
        skipped = 0
        for index in range(count):
            # Without the jitter, the spacing could fall in step with the blocks.
            i = <Py_ssize_t> ((index + index * GOLDEN_RATIO % 1) * total / count)
            while i >= skipped + lengths[block] and block + 1 < starts[node + 1]:
                skipped += lengths[block]
                block += 1
            blocks[index] = block
            rows[index] = i - skipped
            if index % 2 and lengths[blocks[index - 1]] > 1:
                blocks[index] = blocks[index - 1]
                rows[index] = (rows[index - 1] + 1) % lengths[blocks[index]]
        blocks += count + 1
        rows += count + 1
    return block_array, row_array
