"""Choosing, on each machine, between our fast code and nnU-Net's and torch's own."""
