"""What the rest of the package tells a tracer, and the proxies that a traced call gets."""

__capture__ = "trusted"
