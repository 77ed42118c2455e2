"""The layout of the block kernels' tables and results.

The kernels are real. A complex measurement is two real equations (`parts` = 2), and n and the
number of basis columns are doubled. `width` is that number of real basis columns. The real form of
a complex b holds the parts of its conjugate.
"""

# The columns of the block table. Unless KEY is STORED, the rows are generated from that key, and
# ADDRESS and STRIDE count the generator's rows in place of bytes. VALID_ROWS excludes zero rows.
cpdef enum:
    ADDRESS, STRIDE, KEY, ROWS, Y_START, VALID_ROWS, TABLE_WIDTH

cpdef enum:
    STORED

# A node's factors on A and on y.
cpdef enum:
    A_GAIN, Y_GAIN, GAIN_COUNT

# The statistics of one fit. LOSS and ENERGY are the weighted squared norms of the residual and of
# y, ROW_WEIGHT is the sum of the row weights, and DOF is the residual's degrees of freedom.
# ROOT_SUM adds up the square roots of the real residuals' sizes, which outliers barely affect.
# TAIL_COST and COMPLEXITY are what the outliers and the integral over b add to the deviance.
# WEIGHT is that of the whole fit, and STEP_WEIGHT, which is no larger, is its weight in the step.
cpdef enum:
    LOSS, ENERGY, ROW_WEIGHT, DOF, ROOT_SUM, WEIGHT, TAIL_COST, COMPLEXITY, STEP_WEIGHT
    STATISTIC_COUNT

# What a pooled fit sums for each node: the weight times its loss, energy and row count; its loss.
cpdef enum:
    NODE_LOSS, NODE_ENERGY, NODE_ROWS, NODE_RAW_LOSS, NODE_SUM_COUNT


cdef inline Py_ssize_t count_sums(Py_ssize_t width) noexcept nogil:
    """Return the length of the sums of some fits.

    They start with the statistics: those before WEIGHT times it, and the others as they are. Then
    follow the weighted sums of z, the lower triangles of z z^T and cov(z), and that of
    STEP_WEIGHT DOF b b^T.
    """
    return STATISTIC_COUNT + width + 3 * width * width
