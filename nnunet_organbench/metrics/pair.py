"""One organ in the reference and in a prediction. Each costly step is taken at most once."""

from dataclasses import dataclass
from typing import NamedTuple

from nnunet_organbench.metrics.catalog import NSD_SWEEP_MM
from nnunet_organbench.metrics.distances import Distances
from nnunet_organbench.metrics.frame import Frame
from nnunet_organbench.metrics.lazy import cached_property
from nnunet_organbench.metrics.lesions import Lesions, Matching, match_lesions
from nnunet_organbench.metrics.outlines import AddedPath, mask_path, polygon_path
from nnunet_organbench.metrics.shapes import Shape


class Boundary(NamedTuple):
    """The convention's summaries. NSD is at the organ's tolerance, and then at the fixed ones."""

    hd95: float
    hd: float
    assd: float
    nsd: list[float]


@dataclass(frozen=True, eq=False)
class Pair:
    """What every `Metric.compute` is given.

    Attributes:
        prediction: What is scored. If the organ is cropped, it is a part of `uncropped`.
    """

    reference: Shape
    prediction: Shape
    uncropped: Shape
    tolerance_mm: float
    apl_tolerance_mm: float
    matching: Matching

    @property
    def frame(self) -> Frame:
        """The grid of both sides."""
        return self.reference.frame

    @cached_property
    def shared(self) -> int:
        """The number of voxels on both sides."""
        return self.reference.mask.overlap(self.prediction.mask)

    @property
    def counts(self) -> tuple[int, int, int]:
        """The numbers of shared, true and predicted voxels."""
        return self.shared, self.reference.count, self.prediction.count

    @cached_property
    def distances(self) -> tuple[Distances, Distances]:
        """From the reference's surface to the prediction's, and back."""
        return self.reference.distances(self.prediction)

    @cached_property
    def boundary(self) -> Boundary:
        """HD95, HD, ASSD and NSD."""
        tolerances_mm = [self.tolerance_mm, *NSD_SWEEP_MM.values()]
        return Boundary(*self.reference.convention.summarise(*self.distances, tolerances_mm))

    @cached_property
    def mean_distances(self) -> list[float]:
        """The mean of each direction."""
        return [float((one.mm * one.weights).sum() / one.weights.sum()) for one in self.distances]

    @property
    def has_polygons(self) -> bool:
        """Whether the path is measured on stored polygons, and not on the voxels' outlines."""
        drawn = self.uncropped
        return self.reference.edges is not None and (drawn.edges is not None or not drawn.count)

    @cached_property
    def path(self) -> AddedPath:
        """The reference's outline, and how much of it would have to be drawn again."""
        truth, drawn, frame = self.reference, self.uncropped, self.frame.axial
        if self.has_polygons and truth.edges is not None:
            return polygon_path(truth.edges, drawn.edges, frame, self.apl_tolerance_mm)
        return mask_path(truth.axial.mask, drawn.axial.mask, frame, self.apl_tolerance_mm)

    @property
    def missed_slices(self) -> int:
        """The number of axial slices on which only the reference has the organ."""
        return len(self.reference.slices - self.uncropped.slices)

    @property
    def extra_slices(self) -> int:
        """The number on which only the prediction has it, before any cropping."""
        return len(self.uncropped.slices - self.reference.slices)

    @cached_property
    def lesions(self) -> Lesions:
        """The connected parts of both sides, matched."""
        return match_lesions(self.reference, self.prediction, self.matching)
