"""`expected_utility`: a classifier and Gaussian imputers, of which one training serves every λ."""
