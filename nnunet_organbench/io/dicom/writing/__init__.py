"""Writing structures as an RTSTRUCT or a SEG that belongs to a series of images."""
