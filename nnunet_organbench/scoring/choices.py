"""The values of the scoring options, default first. Apart, so that `--help` imports nothing."""

CHOICES = {
    "convention": ("deepmind", "monai", "medpy"),
    "missed": ("diagonal", "exclude"),
    "spurious": ("zero", "exclude"),
}
