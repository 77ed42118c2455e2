"""The server's half of matrix completion."""
