"""From predictions or saved scores to the output folder."""
