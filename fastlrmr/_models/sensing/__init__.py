"""The default method for linear measurements."""
