"""The network of `frontier`, its planner, and the model made of both."""
