"""Plans, folds and preprocessing for any nnU-Net data set."""
