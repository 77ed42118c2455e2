"""What the server and the nodes exchange, and the validation of every reply."""
