"""The kinds of `organbench convert` that read or write DICOM."""

import argparse
from collections.abc import Callable

from nnunet_organbench.wording import count

_FORMATS = {"rtstruct": "RT Structure Sets", "seg": "Segmentations"}
KINDS = ("dicom", *_FORMATS)


def add_kinds(kind: Callable[[str, str, str], argparse.ArgumentParser]) -> None:
    """Add these kinds. `kind` makes a parser from its name, its description and an example."""
    reading = kind(
        "dicom",
        "DICOM series with their RTSTRUCT or SEG, as NIfTI files or as a data set in nnUNet_raw.",
        "organbench convert dicom export -d 301 --names names.toml",
    )
    add = reading.add_argument
    add("source", help="a folder of DICOM files, in any nesting, or one RTSTRUCT or SEG")
    # With nargs "?", no option could stand before it.
    add("out", help="gets images/ and masks/; may be left out with -d").required = False
    add("-d", "--dataset", help="the number of an nnU-Net data set to write; needs --names")
    add("--images", metavar="FOLDER", help="the series, if they are not in the source")
    add(
        "--missing",
        type=str.lower,
        choices=("stop", "skip", "background"),
        default="stop",
        help="with -d, what to do if a case lacks an organ (default: %(default)s)",
    )
    parsers = [reading]
    for name, title in _FORMATS.items():
        writing = kind(
            name,
            f"Label maps or masks as DICOM {title} that belong to their series.",
            f"organbench convert {name} pred delivery --images export --labels amos",
        )
        add = writing.add_argument
        add("source", help="a label map, a folder of them, or folders of masks")
        add("out", help=f"gets CASE.{name}.dcm")
        add("--images", required=True, metavar="FOLDER", help="the DICOM series, in any nesting")
        add("--labels", metavar="SET", help="what the ids mean, as for evaluate")
        parsers.append(writing)
    for parser in parsers:
        add = parser.add_argument
        add("--names", metavar="TOML", help="renames, joins or leaves out structures")
        add("-j", "--workers", type=int, metavar="N", help="threads (default: the usable cores)")


def run(args: argparse.Namespace) -> None:
    """Convert, and say how the input was read."""
    shared = {"images": args.images, "names": args.names, "workers": args.workers}
    if args.kind == "dicom":
        from nnunet_organbench.datasets.dicom import convert_dicom

        done = convert_dicom(
            args.source, args.out, dataset=args.dataset, missing=args.missing, **shared
        )
    else:
        from nnunet_organbench.datasets.to_dicom import convert_to_dicom

        done = convert_to_dicom(
            args.source, args.out, format=args.kind, labels=args.labels, **shared
        )
    print(*done.notes, f"{done.folder}: {count(len(done.cases), 'case')}", sep="\n")
    if args.kind == "dicom" and args.dataset:
        print(f"Next: organbench plan -d {args.dataset}")
