"""What several built-in learners share. It imports JAX."""
