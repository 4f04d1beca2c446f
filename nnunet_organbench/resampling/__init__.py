"""nnU-Net's resampling and preprocessing, with the same results in less time."""
