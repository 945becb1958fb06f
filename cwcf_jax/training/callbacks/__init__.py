"""Listeners to a run. A run needs none of them."""
