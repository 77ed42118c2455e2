"""Access to NumPy arrays through the C API.

A typed memoryview takes about ten times as long to acquire, which dominates a small round, and adds
25,000 lines of C to its module. A module that uses these functions must call `import_array`.
"""

cimport numpy as cnp
from numpy cimport ndarray


cdef inline bint is_complex(ndarray array) noexcept:
    return cnp.PyArray_ISCOMPLEX(array)


cdef inline int get_scalar_type(bint is_complex) noexcept:
    return cnp.NPY_COMPLEX128 if is_complex else cnp.NPY_FLOAT64


cdef inline ndarray convert_array(object array, int dtype):
    """Return a C-contiguous array of this type: the same one, if possible."""
    return cnp.PyArray_FROM_OTF(array, dtype, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline ndarray convert_doubles(object array):
    return convert_array(array, cnp.NPY_FLOAT64)


cdef inline ndarray convert_indices(object array):
    return convert_array(array, cnp.NPY_INTP)


cdef inline ndarray check_size(ndarray array, Py_ssize_t size):
    if cnp.PyArray_SIZE(array) != size:
        raise ValueError(f"expected an array of {size} entries, not {cnp.PyArray_SIZE(array)}")
    return array


cdef inline double* get_doubles(ndarray array) noexcept:
    """Return the entries of a converted or new array, with a complex one as two."""
    return <double*> cnp.PyArray_DATA(array)


cdef inline Py_ssize_t* get_indices(ndarray array) noexcept:
    return <Py_ssize_t*> cnp.PyArray_DATA(array)


cdef inline ndarray create_vector(Py_ssize_t size, int dtype):
    """Return zeros, as the next two functions do."""
    cdef cnp.npy_intp[1] shape = [size]
    return cnp.PyArray_ZEROS(1, shape, dtype, 0)


cdef inline ndarray create_matrix(Py_ssize_t row_count, Py_ssize_t column_count, int dtype):
    cdef cnp.npy_intp[2] shape = [row_count, column_count]
    return cnp.PyArray_ZEROS(2, shape, dtype, 0)


cdef inline ndarray create_stack(
    Py_ssize_t count, Py_ssize_t row_count, Py_ssize_t column_count, int dtype
):
    cdef cnp.npy_intp[3] shape = [count, row_count, column_count]
    return cnp.PyArray_ZEROS(3, shape, dtype, 0)
