"""What is decided about unusual contours. Each sentence goes after the name of a structure."""

DUPLICATE = "has the same contour twice on a slice, which is counted once"
CROSSING = "has contours that partly overlap on a slice, which are united"
BEYOND = "reaches beyond the images, and only the part within them is used"
BETWEEN = "has contours between slices, which are moved to a slice beside them"
CROWDED = "has more planes of contours than there are slices, and only the nearest are used"
MISREFERRED = (
    "has contours that refer to one slice and lie nearer another. They go by position if they lie "
    "on a slice, and otherwise by the reference if it is a slice beside them"
)
SKIPS = "skips slices, which stay empty: nothing is interpolated"
