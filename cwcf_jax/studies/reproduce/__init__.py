"""The two papers' figures and tables: which runs each needs, and how it is drawn from them."""
