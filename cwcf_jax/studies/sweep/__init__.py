"""Many runs: a grid, the state of each run, and the two places to run them."""
