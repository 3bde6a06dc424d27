"""The public calls: take any input, order the passes over it, compose the layers below."""
