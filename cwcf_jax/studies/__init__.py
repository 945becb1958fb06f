"""Many runs: sweeps, their comparison, and the papers' figures."""
