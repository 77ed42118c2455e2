"""A block of A in panels of rows, which are read from memory or drawn into the cache.

Panels are whole bands of the tiles, so their height does not change the bits of a product.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from ..arena cimport Arena, allocate_bytes, pad_bytes
from ..sweep.runtime cimport BAND_HEIGHT, ByteRange, Generator, Rows
from .records cimport ADDRESS, KEY, ROWS, STORED, STRIDE

cdef enum:
    PANEL_BYTES = 16384  # half of an L1 cache
    CACHE_BYTES = 655360  # a larger block would leave the L2 cache before its second use


cdef struct BlockReader:
    Generator generate
    Py_ssize_t n, parts, row_bytes, panel_height
    Rows drawn  # room for as many generated rows as stay in the cache

    const int64_t* block  # its row of the table
    Py_ssize_t m
    # The prefetch runs through this block, and then through the next one as if it had this size.
    char* next_address
    Py_ssize_t size, prefetch_offset, prefetch_lead


cdef inline Py_ssize_t count_panel_rows(Py_ssize_t row_bytes) noexcept nogil:
    return max(PANEL_BYTES // (BAND_HEIGHT * row_bytes), 1) * BAND_HEIGHT


cdef inline BlockReader allocate_reader(
    Arena* arena, Generator generate, Py_ssize_t n, Py_ssize_t parts, Py_ssize_t entry_size,
    Py_ssize_t max_rows,
) noexcept nogil:
    cdef BlockReader reader
    memset(&reader, 0, sizeof(BlockReader))
    reader.generate = generate
    reader.n = n
    reader.parts = parts
    reader.row_bytes = n * entry_size
    reader.panel_height = count_panel_rows(reader.row_bytes)
    if generate:
        reader.drawn.stride = pad_bytes(reader.row_bytes)
        reader.drawn.count = min(max_rows, CACHE_BYTES // reader.row_bytes + reader.panel_height)
        reader.drawn.address = allocate_bytes(arena, reader.drawn.count * reader.drawn.stride)
    return reader


cdef inline void open_block(
    BlockReader* reader, const int64_t* block, const int64_t* next_block, double rereading_share
) noexcept nogil:
    """Start a block. `rereading_share` of the work on it will follow the end of its first read."""
    reader.block = block
    reader.m = block[ROWS]
    reader.next_address = <char*> next_block[ADDRESS]
    reader.prefetch_offset = max(reader.prefetch_offset - reader.size, 0)
    reader.size = 0
    if block[KEY] == STORED and 0 < block[STRIDE] < 2 * reader.row_bytes:
        reader.size = reader.m * block[STRIDE]
    reader.prefetch_lead = min(reader.size, <Py_ssize_t> (rereading_share * reader.size) + 2 * PANEL_BYTES)


cdef inline Rows read_panel(BlockReader* reader, Py_ssize_t first, bint is_reread) noexcept nogil:
    """Return the rows of the panel that starts at row `first`."""
    cdef const int64_t* block = reader.block
    cdef Py_ssize_t count = min(reader.panel_height, reader.m - first)
    cdef int64_t address = block[ADDRESS] + first * block[STRIDE]
    if block[KEY] == STORED:
        return Rows(<char*> address, block[STRIDE], count)
    cdef Rows panel = Rows(reader.drawn.address, reader.drawn.stride, count)
    cdef bint is_kept = reader.m <= reader.drawn.count
    if is_kept:
        panel.address += first * panel.stride
    if not (is_kept and is_reread):
        reader.generate(
            panel.address, panel.stride, count, address, block[STRIDE], block[KEY], reader.n,
            reader.parts,
        )
    return panel


cdef inline ByteRange plan_prefetch(BlockReader* reader, Rows panel, double progress) noexcept nogil:
    """Return what to prefetch in a product, after which `progress` of the block's work is done."""
    cdef Py_ssize_t start = reader.prefetch_offset
    cdef Py_ssize_t stop = reader.prefetch_lead + <Py_ssize_t> (progress * reader.size)
    cdef char* address = reader.next_address - reader.size
    if stop <= start:
        return ByteRange(panel.address, 0)
    if start < reader.size < stop and reader.size - start < stop - reader.size:
        start = reader.size  # a range cannot cover both blocks, so it takes the longer part
    elif start < reader.size:
        address = <char*> reader.block[ADDRESS]
        stop = min(stop, reader.size)
    reader.prefetch_offset = stop
    return ByteRange(address + start, stop - start)
