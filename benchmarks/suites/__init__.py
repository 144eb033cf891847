"""Each package here is a suite, and each of its modules a table: a docstring and `cases(device)`."""
