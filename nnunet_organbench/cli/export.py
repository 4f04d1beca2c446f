"""Write a study's model or ensemble as one zip, with a card of its scores and limits."""

import argparse
import shlex

EXAMPLE = "organbench export study.toml best_per_organ -o winner.zip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")
    parser.add_argument("model", metavar="MODEL", help="a model's or an ensemble's name")
    parser.add_argument("-o", "--out", metavar="FILE.zip", required=True)


def run(args: argparse.Namespace) -> None:
    from nnunet_organbench.study.combining.export import export

    file = export(args.study, args.model, args.out)
    print(f"{file}: {file.stat().st_size / 1e6:,.1f} MB. Read card.html in it before use.")
    print(f"Next: organbench predict -m {shlex.quote(args.out)} -i SCAN -o OUT")
