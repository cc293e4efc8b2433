"""Creating, copying, viewing, indexing and rearranging arrays."""
