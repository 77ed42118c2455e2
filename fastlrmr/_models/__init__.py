"""The server's half of each kind of problem."""
