"""Drawing random numbers."""
