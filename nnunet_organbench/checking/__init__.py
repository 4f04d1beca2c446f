"""The self-check: each fast part against stock code, on the device that is to run it."""
