"""Arrays in, arrays out. Internal: nothing here is part of the public API."""
