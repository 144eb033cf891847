"""Times boxsift beside its peers. `python -m benchmarks` measures, and `python -m benchmarks.report` publishes."""
