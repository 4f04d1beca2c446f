"""Time the way from DICOM files to masks beside plastimatch and rt-utils, and the search for cases.

All files are synthetic. It needs `plastimatch` on the path and `pip install rt-utils`.
"""

import argparse
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from rt_utils import RTStructBuilder

from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.discovery.inputs import find_inputs
from nnunet_organbench.io.readers.maps import as_mask
from nnunet_organbench.io.structures import open_segmentation

# rt-utils installs a package called `tests`, which would hide ours.
sys.path.append(str(Path(__file__).parents[1] / "tests/io"))
from dicom_files import item, rtstruct, save, write_series

# Centre and radii, in voxels.
ORGANS = {
    "Body": ((256, 256, 75), (200, 140, 400)),
    "Lung_L": ((345, 250, 110), (65, 90, 38)),
    "Lung_R": ((165, 250, 110), (70, 92, 38)),
    "Heart": ((275, 215, 95), (55, 48, 20)),
    "Liver": ((190, 240, 55), (90, 80, 28)),
    "Spleen": ((365, 290, 58), (35, 45, 16)),
    "Stomach": ((315, 210, 55), (45, 38, 18)),
    "Kidney_L": ((330, 310, 25), (28, 30, 18)),
    "Kidney_R": ((185, 310, 22), (28, 30, 18)),
    "SpinalCord": ((256, 335, 75), (6, 5, 400)),
    "Esophagus": ((258, 285, 115), (8, 7, 34)),
    "A_Aorta": ((275, 290, 65), (13, 13, 62)),
}
SLICES = 150


def contours(centre: tuple[int, ...], radii: tuple[int, ...], holes: int) -> list[Any]:
    """Outline a wavy ellipsoid with a corner every pixel, as planning systems do."""
    found = []
    for level in range(SLICES):
        if (share := 1 - ((level - centre[2]) / radii[2]) ** 2) > 0.05:
            size = np.sqrt(share) * np.array(radii[:2])
            angles = np.linspace(0, 2 * np.pi, int(np.pi * size.sum()), endpoint=False)
            ring = np.column_stack([np.cos(angles), np.sin(angles)])
            ring *= size * (1 + 0.05 * np.sin(7 * angles + level / 9))[:, None]
            found.append((level, centre[:2] + ring))
            found += [(level, centre[:2] + ring[::8] / 12 + ring[40 * n] / 2) for n in range(holes)]
    return found


def write_case(folder: Path, shape: tuple[int, int, int], organs: int) -> None:
    """Write a CT with as many elements as a scanner's, and its structure set."""
    images = write_series(folder / "bare", shape, (0.9765625, 0.9765625, 2.5), (-250, -250, -200))
    for image in images:
        for group in (0x0009, 0x0019, 0x0021, 0x0027):
            block = image.private_block(group, "SCANNER", create=True)
            for element in range(25):
                block.add_new(element, "DS", "1.5")
        save(image, folder / "ct" / f"{image.InstanceNumber}.dcm")
    shapes = [*ORGANS.items()][-organs:]
    drawn = rtstruct(images, {name: contours(*at, 3 * ("Lung" in name)) for name, at in shapes})
    for roi in drawn.ROIContourSequence:
        for contour in roi.ContourSequence:
            contour.ContourData = [f"{number:.3f}" for number in contour.ContourData]
    drawn.RTROIObservationsSequence = [item(ObservationNumber=1, ReferencedROINumber=3)]
    save(drawn, folder / "set.dcm", "1.2.840.10008.1.2")


def ours(folder: Path) -> dict[str, np.ndarray]:
    found = find_dicom(folder / "ct", folder / "set.dcm")
    (series,), file = found.series.values(), open_segmentation(found.sets[0].path)
    names, grid = file.segments or {}, series.grid
    return {names[number][0]: as_mask(runs, grid) for number, runs in file.read(grid).items()}


def rt_utils(folder: Path) -> dict[str, np.ndarray]:
    drawn = RTStructBuilder.create_from(str(folder / "ct"), str(folder / "set.dcm"))
    return {name: drawn.get_roi_mask_by_name(name) for name in drawn.get_roi_names()}


def plastimatch(folder: Path) -> None:
    """Write one uncompressed image with a bit for each structure, which is its fastest output."""
    inputs = "--input", folder / "set.dcm", "--referenced-ct", folder / "ct", "--xor-contours"
    outputs = "--output-ss-img", folder / "bits.mha", "--output-ss-list", folder / "bits.txt"
    subprocess.run(["plastimatch", "convert", *inputs, *outputs], check=True, capture_output=True)


def cpu_seconds(work: Callable[[], object]) -> float:
    def spent() -> float:
        return time.process_time() + sum(os.times()[2:4])

    gc.collect()  # what an earlier step left is not this one's cost
    start = spent()
    work()
    return spent() - start


def compare(folder: Path, repeats: int) -> None:
    write_case(folder, (512, 512, SLICES), len(ORGANS))
    masks = ours(folder)  # also compiles
    print(f"| 512 × 512 × {SLICES}, {len(masks)} structures | CPU seconds | Ours is faster by |")
    print("|---|---|---|")
    times = {
        tool.__name__: statistics.median(
            cpu_seconds(lambda tool=tool: tool(folder)) for _ in range(repeats)
        )
        for tool in (ours, plastimatch, rt_utils)
    }
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.3f} | {seconds / times['ours']:.1f}× |")
    bits, wrong = sitk.GetArrayFromImage(sitk.ReadImage(folder / "bits.mha")), 0
    for line in (folder / "bits.txt").read_text().splitlines():
        bit, _, name = line.split("|")
        wrong += np.count_nonzero((bits[..., int(bit) // 8] >> int(bit) % 8 & 1) != masks[name].T)
    print(f"\nplastimatch differs in {wrong:,} of {sum(m.sum() for m in masks.values()):,} voxels.")


def search(folder: Path, files: int) -> None:
    """Copy one small case under new UIDs, each with a set from the clinic and from a vendor."""
    write_case(folder, (16, 16, SLICES), 3)
    (series,) = find_dicom(folder / "ct").series.values()
    first = {path: path.read_bytes() for path in (*series.files, folder / "set.dcm")}
    for case in range(patients := -(-files // (SLICES + 2))):
        for path, content in first.items():
            for uid in (series.uid, series.frame):
                content = content.replace(uid.encode(), f"{uid[:-6]}{case:06}".encode())
            for source in ("clinic", "vendor") if path.name == "set.dcm" else ("images",):
                (folder / source / str(case)).mkdir(parents=True, exist_ok=True)
                (folder / source / str(case) / path.stem).write_bytes(content)
    start, cpu = time.perf_counter(), time.process_time()
    inputs = find_inputs(folder / "clinic", folder / "vendor", None, None, folder / "images")
    print(
        f"Found {len(inputs.images)} cases among {patients * (SLICES + 2):,} files in "
        f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f} CPU seconds)."
    )


def main() -> None:
    """Run the benchmark and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--files", type=int, default=50_000, help="0 skips the search")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.repeats:
            compare(Path(scratch) / "one", args.repeats)
        if args.files:
            search(Path(scratch) / "many", args.files)


if __name__ == "__main__":
    main()
