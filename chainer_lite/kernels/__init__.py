"""Arrays in, arrays out. Internal, but for the few names that `utils` re-exports."""

__capture__ = "trusted"
