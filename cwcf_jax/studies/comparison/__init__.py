"""Runs set side by side, with the published results beside them. It reads run folders, and needs no JAX."""
