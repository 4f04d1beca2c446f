"""Public data sets in nnU-Net's layout, and a synthetic one."""
