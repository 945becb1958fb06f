"""The class that a released pickle of a session names in this module. Nothing imports it."""


class Single:
    """Receives a model's cached weights, which are then dropped."""
