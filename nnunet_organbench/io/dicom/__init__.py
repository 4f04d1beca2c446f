"""DICOM: image series, and the structure sets (RTSTRUCT and SEG) that were drawn on them."""
