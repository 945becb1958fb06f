"""Baselines that buy a fixed list of tests, and baselines made of decision trees."""
