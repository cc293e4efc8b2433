"""Measuring what a call allocates."""

import tracemalloc


def peak_memory(call):
    """The most bytes in use during a second call. The first may import and compile."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
