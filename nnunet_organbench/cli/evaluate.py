"""Score label maps organ by organ: Dice, HD95, NSD and more, with tests and a report.

REFERENCE is a folder of label maps (NIfTI, NRRD or MetaImage), a folder with one folder for each
case, a folder of DICOM RTSTRUCT or SEG files in any nesting, or one file. PREDICTIONS is the same,
as nnU-Net, MONAI, TotalSegmentator, 3D Slicer or ITK-SNAP saved it, or an nnU-Net fold or model
folder. For any other layout, list the files with --cases. Running again with the same -o scores
only what is new or changed.
"""

import argparse
import os
from functools import partial

from nnunet_organbench.cli.reporting import (
    add_result_arguments,
    collect_less_garbage,
    print_results,
    result_options,
)
from nnunet_organbench.cli.startup import import_nibabel_alone
from nnunet_organbench.files import user_path
from nnunet_organbench.scoring.choices import APL_TOLERANCE_MM, CHOICES, LESION_MATCHINGS

EXAMPLE = "organbench-evaluate labelsVa unet=pred/unet swin=pred/swin --labels amos -o results"

_INPUTS = ("cases", "images", "labels", "reference_labels", "names", "only_predicted", "workers")
_CHOICE_HELP = {
    "convention": "whose HD95, HD, ASSD and NSD to compute; deepmind is surface-distance's",
    "missed": "a missed organ's distances: the image's diagonal, or left empty",
    "spurious": "the scores of an organ that only the prediction has: 0, or left empty",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    reference = parser.add_argument("reference", metavar="REFERENCE", help="the true labels")
    predictions = parser.add_argument(
        "predictions",
        nargs="+",
        default=[],
        metavar="[NAME=]PREDICTIONS",
        help="one for each model, named after its folder unless NAME is given",
    )
    # --cases replaces both. With nargs "?" and "*", no option could stand between them.
    reference.required = predictions.required = False
    add = parser.add_argument_group("inputs").add_argument
    add(
        "--cases",
        metavar="CSV",
        help="in place of REFERENCE and PREDICTIONS: a row for each file, with its case, its "
        "source (reference, image or a model's name), its path and, for a mask, its organ",
    )
    add(
        "--images",
        metavar="FOLDER",
        help="the cases' images, for the report's overlays; RTSTRUCT files need them, unless they "
        "lie together",
    )
    add(
        "--observers",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=FOLDER",
        help="other people's contours of some or all cases; the report shows each model against "
        "their spread",
    )
    add(
        "--labels",
        metavar="SET",
        help="amos, totalsegmentator-v1, totalsegmentator-v2, flare22, btcv, a dataset.json, or "
        "a label file of ITK-SNAP or 3D Slicer (default: the files' own names or dataset.json, "
        "or else organs are named by id)",
    )
    add(
        "--reference-labels",
        metavar="SET",
        help="the reference's label set where it differs; organs are matched by name",
    )
    add("--names", metavar="TOML", help="each source's own names for the organs, with unions")
    add(
        "--only-predicted",
        action="store_true",
        help="score just the cases that every model has, and list the rest",
    )
    add(
        "-j",
        "--workers",
        type=int,
        metavar="N",
        help="threads (default: the cores this process may use)",
    )
    _add_rule_arguments(parser)
    add_result_arguments(parser)


def _add_rule_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("scoring").add_argument
    for option, choices in CHOICES.items():
        explained = f"{_CHOICE_HELP[option]} (default: %(default)s)"
        add(f"--{option}", type=str.lower, choices=choices, default=choices[0], help=explained)
    add(
        "--tolerance",
        default="1",
        metavar="MM",
        help="for NSD: millimetres, flare22, observers, or a TOML file of organ = mm "
        "(default: %(default)s)",
    )
    add = parser.add_argument_group("more measures").add_argument
    add_list = partial(add, nargs="+", action="extend")
    add_list(
        "--metrics",
        metavar="NAME",
        help="radiotherapy adds the added path length, mean distances, volume differences, shifts "
        "and extents; a metric's name, such as assd, tests the models on that one too",
    )
    add(
        "--apl-tolerance",
        metavar="MM",
        help=f"for the added path length (default: {APL_TOLERANCE_MM:g})",
    )
    add_list(
        "--crop",
        metavar="ORGAN",
        help="score these organs only on the axial slices where the reference has them",
    )
    add_list(
        "--lesions",
        metavar="ORGAN",
        help="count the found, missed and false lesions of these organs, and score each lesion",
    )
    add(
        "--lesion-matching",
        type=str.lower,
        choices=LESION_MATCHINGS,
        help="panoptica pairs lesions whose IoU is 0.5 or more; the others follow BraTS 2023 for "
        f"gliomas, meningiomas and metastases (default: {LESION_MATCHINGS[0]})",
    )


def run(args: argparse.Namespace) -> None:
    """Score, write the results and print the table."""
    collect_less_garbage()
    import_nibabel_alone()
    from nnunet_organbench.analysis.evaluate import evaluate
    from nnunet_organbench.scoring.rules import RuleOptions

    results = evaluate(
        args.reference,
        [*map(split_name, args.predictions)],
        args.out,
        observers=[*map(split_name, args.observers)],
        **{name: getattr(args, name) for name in (*_INPUTS, *RuleOptions.__annotations__)},
        **result_options(args),
    )
    print_results(results, args.out)


def split_name(argument: str) -> tuple[str | None, str]:
    """Split NAME=PATH, unless the whole is a path, such as runs/lr=0.01."""
    name, _, path = argument.partition("=")
    return (name, path) if path and not os.path.lexists(user_path(argument)) else (None, argument)
