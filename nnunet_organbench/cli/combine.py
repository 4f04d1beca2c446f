"""Make one ensemble or filtered row of a study. `organbench run` does this by itself."""

import argparse

EXAMPLE = "organbench combine study.toml best_per_organ"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")
    parser.add_argument("name", metavar="NAME", help="such as top3, A+B or plain_unet+filtered")


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.study.combining.combine import combine

    combine(args.study, args.name)
