"""Trained models, which decide what to do next in a case. NumPy only."""
