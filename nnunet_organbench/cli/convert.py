"""Bring AMOS, TotalSegmentator or DICOM into nnU-Net's layout, or label maps into DICOM."""

import argparse

from nnunet_organbench.cli import convert_dicom

EXAMPLE = "organbench convert amos /data/amos22 -d 218"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True)

    def kind(name: str, text: str, example: str) -> argparse.ArgumentParser:
        return kinds.add_parser(name, help=text, description=text, epilog=f"example: {example}")

    amos = kind(
        "amos", "The labelled CT or MRI cases of AMOS, as a data set in nnUNet_raw.", EXAMPLE
    )
    amos.add_argument("source", help="the folder with dataset.json, imagesTr and labelsTr")
    amos.add_argument("-d", "--dataset", required=True, help="the number to give the data set")
    amos.add_argument("--modality", choices=("ct", "mri"), default="ct", help="(default: ct)")

    external = kind(
        "totalsegmentator",
        "Abdominal cases of TotalSegmentator v1 or v2, with AMOS's labels, as an external set.",
        "organbench convert totalsegmentator /data/Totalsegmentator external --cases 100",
    )
    external.add_argument("source", help="the folder with meta.csv and s0000, s0001, ...")
    external.add_argument("out", help="gets images/, labels/ and manifest.csv")
    choice = external.add_mutually_exclusive_group()
    choice.add_argument("--cases", type=int, default=100, help="how many to draw (default: 100)")
    choice.add_argument("--case-list", metavar="FILE", help="a manifest, or one name a line")
    external.add_argument("--seed", type=int, default=0, help="of the draw (default: 0)")
    convert_dicom.add_kinds(kind)


def run(args: argparse.Namespace) -> None:
    if args.kind in convert_dicom.KINDS:
        convert_dicom.run(args)
    elif args.kind == "amos":
        from nnunet_organbench.datasets.amos import convert_amos

        folder = convert_amos(args.source, args.dataset, modality=args.modality)
        print(f"{folder}: {len(list(folder.glob('labelsTr/*')))} {args.modality.upper()} cases")
        preset = " --overrides amos" if args.modality == "ct" else ""  # it holds the CT's spacing
        print(f"Next: organbench plan -d {args.dataset}{preset}")
    else:
        from nnunet_organbench.datasets.totalsegmentator import convert_totalsegmentator

        manifest = convert_totalsegmentator(
            args.source, args.out, cases=args.cases, seed=args.seed, case_list=args.case_list
        )
        print(f"{args.out}: {len(manifest)} cases ({manifest['selection'].iloc[0]})")
