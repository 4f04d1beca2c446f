"""Time `organbench convert` to and from DICOM, beside plastimatch, rt-utils and highdicom.

Each tool goes from files to files. The labels are a real AMOS map, laid on a synthetic CT. It needs
`plastimatch` on the path and `pip install rt-utils highdicom`.
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import highdicom as hd
import nibabel as nib
import numpy as np
import pydicom
from dicom_reading import cpu_seconds
from rt_utils import RTStructBuilder

from nnunet_organbench.datasets.dicom import convert_dicom
from nnunet_organbench.datasets.to_dicom import convert_to_dicom
from nnunet_organbench.io.dicom.finding import find_dicom
from nnunet_organbench.io.labels import load_label_set
from tests.io.dicom_files import write_series

ORGANS = {name: ids[0] for name, ids in load_label_set("amos").organs.items()}
Tool = Callable[[Path, Path], object]


def read(path: Path) -> np.ndarray:
    image: Any = nib.load(path)
    return np.asarray(image.dataobj)


def write_case(folder: Path, label_map: Path) -> np.ndarray:
    """Write the CT, the label map on its grid, and a structure set."""
    labels = read(label_map).astype(np.uint8)
    noise = np.random.default_rng(0).integers(-30, 30, labels.shape)
    values = np.where(labels, 9 * labels.astype(int), -900) + noise
    write_series(folder / "ct", labels.shape, (0.78125, 0.78125, 5), values=values)
    (series,) = find_dicom(folder / "ct").series.values()
    nib.save(nib.Nifti1Image(labels, series.grid.affine), folder / "labels.nii.gz")
    (folder / "list.txt").write_text("".join(f"{n}|255 0 0|{name}\n" for name, n in ORGANS.items()))
    ours_to("rtstruct", folder, folder / "set")
    return labels


def ours_to(kind: str, folder: Path, out: Path) -> None:
    convert_to_dicom(
        folder / "labels.nii.gz", out, images=folder / "ct", format=kind, labels="amos"
    )


def rt_utils(folder: Path, out: Path) -> None:
    labels, drawn = read(folder / "labels.nii.gz"), RTStructBuilder.create_new(str(folder / "ct"))
    for name, label in ORGANS.items():
        drawn.add_roi((labels == label).transpose(1, 0, 2), name=name)
    drawn.save(str(out / "set.dcm"))


def highdicom(folder: Path, out: Path) -> None:
    images = [pydicom.dcmread(path, stop_before_pixels=True) for path in folder.glob("ct/*")]
    images.sort(key=lambda image: image.ImagePositionPatient[2])
    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    segments = [
        hd.seg.SegmentDescription(n, o, tissue, tissue, "MANUAL") for o, n in ORGANS.items()
    ]
    identity = hd.UID(), 1, hd.UID(), 1, "maker", "model", "1", "1"
    labels = read(folder / "labels.nii.gz").T
    hd.seg.Segmentation(images, labels, "BINARY", segments, *identity).save_as(out / "seg.dcm")


def plastimatch(**options: object) -> None:
    words = [
        str(w) for key, value in options.items() for w in (f"--{key.replace('_', '-')}", value)
    ]
    subprocess.run(["plastimatch", "convert", *words], check=True, capture_output=True)


def plastimatch_to(folder: Path, out: Path) -> None:
    """It takes a mask for each structure. Making those is not timed."""
    (masks,) = folder.glob("nifti/masks/*")
    plastimatch(input_prefix=masks, referenced_ct=folder / "ct", output_dicom=out)


def plastimatch_from(folder: Path, out: Path) -> None:
    (drawn,) = folder.glob("set/*.dcm")
    plastimatch(input=folder / "ct", output_img=out / "ct.nii.gz", output_type="short")
    plastimatch(input=drawn, fixed=out / "ct.nii.gz", output_prefix=out, prefix_format="nii.gz")


JOBS: dict[str, dict[str, Tool]] = {
    "Label map to RTSTRUCT": {
        "ours": partial(ours_to, "rtstruct"),
        "plastimatch": plastimatch_to,
        "rt-utils": rt_utils,
    },
    "Label map to SEG": {"ours": partial(ours_to, "seg"), "highdicom": highdicom},
    "CT and RTSTRUCT to .nii.gz": {
        "ours": lambda folder, out: convert_dicom(folder / "set", out, images=folder / "ct"),
        "plastimatch": plastimatch_from,
    },
}


def timed(tool: Tool, folder: Path) -> float:
    shutil.rmtree(out := folder / "out", ignore_errors=True)
    out.mkdir()
    return cpu_seconds(partial(tool, folder, out))


def main() -> None:
    """Run the benchmark and print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("label_map", type=Path, help="one of AMOS")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        labels = write_case(folder := Path(scratch), args.label_map)
        convert_dicom(folder / "set", folder / "nifti", images=folder / "ct")  # also compiles
        for name, label in ORGANS.items():
            for mask in folder.glob(f"nifti/masks/*/{name}.nii.gz"):
                labels[read(mask) > 0] ^= label
        print(f"After a round trip, {np.count_nonzero(labels)} voxels differ.\n")
        print(f"| {' × '.join(map(str, labels.shape))} | Tool | CPU seconds | Ours is faster by |")
        print("|---|---|---|---|")
        for job, tools in JOBS.items():
            times = {
                name: statistics.median(timed(tool, folder) for _ in range(args.repeats))
                for name, tool in tools.items()
            }
            for name, seconds in times.items():
                print(f"| {job} | {name} | {seconds:.2f} | {seconds / times['ours']:.1f}× |")


if __name__ == "__main__":
    main()
