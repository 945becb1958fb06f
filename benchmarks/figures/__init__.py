"""Every measured figure of the README and the manual, from one command."""
