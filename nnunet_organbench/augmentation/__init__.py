"""Training batches as nnU-Net draws them, augmented on the training device."""
