"""The server's half of a grouped table: a linear mixed model with a low-rank covariance."""
