"""Special functions: the error and gamma families."""
