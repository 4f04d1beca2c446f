"""Predict scans with a model or an ensemble, and say which organs to distrust.

It takes our trainers' models and stock nnU-Net's 3-D ones, with nnUNetv2_predict's flags. Give the
model's folder or zip with -m, or name it with -d, -c, -tr and -p. A bad case is reported, the rest
go on, and the exit status is then 2.
"""

import argparse
import os

from nnunet_organbench.errors import InputError

EXAMPLE = "organbench predict -i scan.nii.gz -o pred -m winner.zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", required=True, nargs="+", metavar="PATH", help="scans, or folders of them")
    add("-o", required=True, metavar="FOLDER", help="for the label maps and quality.csv")

    group = parser.add_argument_group("model")
    add, either = group.add_argument, group.add_mutually_exclusive_group(required=True).add_argument
    either("-d", metavar="DATASET", help="number or name in nnUNet_results")
    either("-m", action="append", metavar="PATH", help="a folder or zip; repeat for an ensemble")
    add("-c", metavar="CONFIGURATION", help="such as 3d_fullres")
    add("-tr", metavar="TRAINER", help="default: nnUNetTrainer")
    add("-p", metavar="PLANS", help="default: nnUNetPlans")
    add("-f", nargs="+", metavar="FOLD", help="numbers or all (default: the trained folds)")
    add("-chk", metavar="FILE", help="default: checkpoint_final.pth, or the exported one")

    add = parser.add_argument_group("prediction").add_argument
    add("-step_size", type=float, default=0.5, help="share of a patch (default: %(default)s)")
    add("--disable_tta", action="store_true", help="no mirroring: faster and less accurate")
    add("--format", choices=("rtstruct", "seg"), help="also write this for each DICOM series")
    add("--orientation", metavar="LAS", help="of a stock model's training images, or `stored`")
    add("--skip_input_checks", action="store_true", help="allow odd units and lost spacing")
    add("--keep_largest", nargs="+", metavar="ORGAN", help="remove their smaller components")
    add("--no_quality", action="store_true", help="leave these cases out of quality.csv")
    add("--save_probabilities", action="store_true", help="also write CASE.npz and CASE.pkl")
    add("--continue_prediction", "--c", action="store_true", help="keep the cases that are done")
    add("-num_parts", type=int, default=1, metavar="N", help="share the cases among N commands")
    add("-part_id", type=int, default=0, metavar="I", help="which of them this is, from 0")
    add("-prev_stage_predictions", help=argparse.SUPPRESS)  # lets a cascade reach its refusal

    add = parser.add_argument_group("machine").add_argument
    add("-device", help="cuda, cpu or mps (default: cuda, or cpu if there is no GPU)")
    for flag, work in (("npp", "read ahead"), ("nps", "resample and write")):
        default = os.environ.get(f"nnUNet_{flag}") or 3
        explained = f"threads that {work} (default: %(default)s)"
        add(f"-{flag}", type=int, default=default, metavar="N", help=explained)
    add("--not_on_device", action="store_true", help="add up logits in RAM, to spare the GPU")
    add("--disable_progress_bar", action="store_true", help="for log files")
    add("--verbose", action="store_true", help="list the label maps")


def run(args: argparse.Namespace) -> None:
    if args.m and (args.tr or args.p):
        raise InputError("-m names the model in full. Leave out -c, -tr and -p.")
    if not (args.m or args.c):
        raise InputError("-d needs the model's configuration. Add it, as in -c 3d_fullres.")

    from nnunet_organbench.inference.startup import checksum_ahead, importing, start_torch

    with importing():
        checksum_ahead(args.m or (), args.o, args.f, args.chk)
        start_torch()

        from nnunet_organbench.inference.model import model_folder
        from nnunet_organbench.inference.predict import predict

    maps = predict(
        args.i,
        args.o,
        args.m or model_folder(args.d, args.tr or "nnUNetTrainer", args.p or "nnUNetPlans", args.c),
        folds=args.f,
        checkpoint=args.chk,
        configuration=args.c if args.m else None,
        device=args.device,
        step_size=args.step_size,
        mirroring=not args.disable_tta,
        format=args.format,
        orientation=args.orientation,
        input_checks=not args.skip_input_checks,
        keep_largest=args.keep_largest,
        quality=not args.no_quality,
        save_probabilities=args.save_probabilities,
        continue_prediction=args.continue_prediction,
        num_parts=args.num_parts,
        part_id=args.part_id,
        preprocessing_workers=args.npp,
        export_workers=args.nps,
        sum_on_device=not args.not_on_device,
        progress=not args.disable_progress_bar,
    )
    print(f"{len(maps)} label map(s) in {args.o}", *maps * args.verbose, sep="\n")
