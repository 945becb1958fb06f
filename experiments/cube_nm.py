"""CUBE-NM: a context says which of five blocks of ten features tells the class. Needs no files."""

from cwcf_jax.cli import main

if __name__ == "__main__":
    main(dataset="cube_nm")
