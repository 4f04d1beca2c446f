"""Measure each architecture's parameters, GFLOPs, seconds a volume and GPU memory.

No trained model is needed. Time and memory are for one pass over a median volume at overlap 0.5,
in batches of 2, without mirroring. Give the table to the report with --costs.
"""

import argparse

EXAMPLE = "organbench profile plain_unet swin_unetr -o costs.csv"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("architectures", nargs="*", metavar="NETWORK", help="keys or trainers (default: the ten)")
    add("-o", "--out", metavar="FILE.csv", help="write the table there too")
    add("-d", "--dataset", help="use this data set's plans (default: the published AMOS set-up)")
    add("-p", "--plans", default="nnUNetPlans", help="with -d (default: %(default)s)")
    add("-device", "--device", help="cuda, cpu or mps (default: cuda, or without one no timing)")
    add("--repeats", type=int, default=3, metavar="N", help="passes to time (default: 3; 0: none)")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.inference.startup import start_torch

    start_torch()

    from nnunet_organbench.inference.profile import profile

    table = profile(
        args.architectures,
        args.out,
        dataset=args.dataset,
        plans=args.plans,
        device=args.device,
        repeats=args.repeats,
    )
    formats = {"parameters": "{:,}".format, "gflops": "{:,.1f}".format}
    print(table.dropna(axis=1, how="all").to_string(index=False, formatters=formats, na_rep=""))
    if args.repeats and table["seconds"].isna().all() and not args.device:
        print("Nothing was timed on a GPU. To time the CPU, which can take hours, add -device cpu.")
