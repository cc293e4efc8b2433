"""The passes, each of which takes a `Block` and returns one. `pipeline` has their order."""
