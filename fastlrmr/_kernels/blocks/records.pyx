"""Exports the constants of records.pxd to Python."""
