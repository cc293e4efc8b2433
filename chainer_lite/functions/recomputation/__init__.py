"""`forget`: computing a part of the graph again in the backward pass, to save memory."""
