"""Conversions between double precision and the working precision, whose numbers have `size` bytes.

Only the products with A use the working precision. Every fit is in double precision.
"""


cdef inline double read_number(const char* array, Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    return (<const double*> array)[index] if size == sizeof(double) else (<const float*> array)[index]


cdef inline void write_number(
    char* array, Py_ssize_t index, double value, Py_ssize_t size
) noexcept nogil:
    if size == sizeof(double):
        (<double*> array)[index] = value
    else:
        (<float*> array)[index] = <float> value


cdef inline void read_row(
    double* out, const char* row, Py_ssize_t count, Py_ssize_t size
) noexcept nogil:
    """Copy a row, unless `out` is the row itself."""
    cdef Py_ssize_t i
    if <const char*> out != row:
        for i in range(count):
            out[i] = read_number(row, i, size)


cdef inline void write_row(
    char* row, const double* values, Py_ssize_t count, Py_ssize_t size
) noexcept nogil:
    cdef Py_ssize_t i
    if <const char*> values != row:
        for i in range(count):
            write_number(row, i, values[i], size)


cdef inline double rotate_part(const double* pairs, Py_ssize_t index) noexcept nogil:
    """Return an entry of i times a complex vector, which is stored as pairs."""
    return pairs[index - 1] if index % 2 else -pairs[index + 1]
