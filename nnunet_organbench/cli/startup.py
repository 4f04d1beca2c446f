"""Sparing the commands that only read volumes a library that they may not need."""

import sys


def import_nibabel_alone() -> None:
    """Import nibabel as if pydicom were not installed, which saves a tenth of a short run.

    nibabel wants it only for a header extension that we never open. This is for our own commands:
    in a user's program, nibabel stays as it is.
    """
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import nibabel  # noqa: F401
        finally:
            del sys.modules["pydicom"]
