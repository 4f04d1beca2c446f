"""Predict a folder of images, with nnUNetv2_predict's flags and results.

It takes our trainers' models and stock nnU-Net's 3-D ones. Name the model with -d, -c, -tr and -p,
or give its folder with -m. A bad case is reported, the rest go on, and the exit status is then 2.
"""

import argparse
import os

from nnunet_organbench.errors import InputError

EXAMPLE = "organbench predict -i images -o pred -d 218 -c 3d_fullres -tr nnUNetTrainerResEncM"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", required=True, metavar="FOLDER", help="the images, named CASE_0000.nii.gz")
    add("-o", required=True, metavar="FOLDER", help="for the label maps")

    group = parser.add_argument_group("model")
    add, either = group.add_argument, group.add_mutually_exclusive_group(required=True).add_argument
    either("-d", metavar="DATASET", help="number or name in nnUNet_results")
    either("-m", metavar="FOLDER", help="a model's folder, in place of -d, -c, -tr and -p")
    add("-c", metavar="CONFIGURATION", help="such as 3d_fullres")
    add("-tr", metavar="TRAINER", help="default: nnUNetTrainer")
    add("-p", metavar="PLANS", help="default: nnUNetPlans")
    add("-f", nargs="+", metavar="FOLD", help="numbers or all (default: the trained folds)")
    add("-chk", default="checkpoint_final.pth", metavar="FILE", help="default: %(default)s")

    add = parser.add_argument_group("prediction").add_argument
    add("-step_size", type=float, default=0.5, help="share of a patch (default: %(default)s)")
    add("--disable_tta", action="store_true", help="no mirroring: faster and less accurate")
    add("--save_probabilities", action="store_true", help="also write CASE.npz and CASE.pkl")
    add("--continue_prediction", "--c", action="store_true", help="keep the cases that are done")
    add("-num_parts", type=int, default=1, metavar="N", help="share the cases among N commands")
    add("-part_id", type=int, default=0, metavar="I", help="which of them this is, from 0")
    add("-prev_stage_predictions", help=argparse.SUPPRESS)  # lets a cascade reach its refusal

    add = parser.add_argument_group("machine").add_argument
    add("-device", default="cuda", help="cuda, cpu or mps (default: %(default)s)")
    for flag, work in (("npp", "read ahead"), ("nps", "resample and write")):
        default = os.environ.get(f"nnUNet_{flag}") or 3
        explained = f"threads that {work} (default: %(default)s)"
        add(f"-{flag}", type=int, default=default, metavar="N", help=explained)
    add("--not_on_device", action="store_true", help="add up logits in RAM, to spare the GPU")
    add("--disable_progress_bar", action="store_true", help="for log files")
    add("--verbose", action="store_true", help="list the label maps")


def run(args: argparse.Namespace) -> None:
    if args.m and (args.c or args.tr or args.p):
        raise InputError("-m names the model in full. Leave out -c, -tr and -p.")
    if not (args.m or args.c):
        raise InputError("-d needs the model's configuration. Add it, as in -c 3d_fullres.")

    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    from nnunet_organbench.inference.model import model_folder
    from nnunet_organbench.inference.predict import predict

    maps = predict(
        args.i,
        args.o,
        args.m or model_folder(args.d, args.tr or "nnUNetTrainer", args.p or "nnUNetPlans", args.c),
        folds=args.f,
        checkpoint=args.chk,
        device=args.device,
        step_size=args.step_size,
        mirroring=not args.disable_tta,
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
