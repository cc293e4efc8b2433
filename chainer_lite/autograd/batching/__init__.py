"""How ops run for all the examples of a `vmap` at once."""
