"""Syn3: eleven features at 1 each, of which the last says which others matter. Needs no files."""

from cwcf_jax.cli import main

if __name__ == "__main__":
    main(dataset="syn3")
