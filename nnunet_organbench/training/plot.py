"""nnU-Net's `progress.png`, which takes seconds to draw while the device stands idle."""

import time

from nnunetv2.training.logging.nnunet_logger import LocalLogger

PLOTTING_SHARE = 0.01


class PacedLogger(LocalLogger):
    """Redraws the plot only as often as costs `PLOTTING_SHARE` of the time.

    Attributes:
        next_plot: The monotonic time before which a request to draw is passed over.
    """

    next_plot = 0.0

    def plot_progress_png(self, output_folder: str) -> None:
        started = time.monotonic()
        if started >= self.next_plot:
            super().plot_progress_png(output_folder)
            self.next_plot = started + (time.monotonic() - started) / PLOTTING_SHARE
