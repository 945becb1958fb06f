"""Many runs: sweeps, their comparison, and the papers' figures."""

# The flags of a run that may name a file for it to read.
FILE_FLAGS = ("data", "validation_data", "test_data", "costs", "error_costs", "hpc", "logs")
