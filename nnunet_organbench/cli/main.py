"""The entry points `organbench` and `organbench-evaluate`."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

from nnunet_organbench.errors import InputError

# Each names a module here with a docstring, `EXAMPLE`, `add_arguments(parser)` and `run(args)`.
COMMANDS = (
    "demo",
    "convert",
    "plan",
    "estimate",
    "run",
    "status",
    "combine",
    "export",
    "predict",
    "evaluate",
    "compare",
    "profile",
    "check",
)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command. Its result has the command's `run`."""
    parser = argparse.ArgumentParser(
        prog="organbench",
        description="Compare segmentation networks under one nnU-Net recipe, organ by organ.",
        epilog="example: organbench demo",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name in COMMANDS:
        module = import_module(f"{__package__}.{name}")
        command = commands.add_parser(
            name,
            help=str(module.__doc__).splitlines()[0],
            description=module.__doc__,
            epilog=f"example:\n  {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run `organbench`. The exit status is 0 on success and 2 for bad input."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # names of files need not be UTF-8
            stream.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    try:
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:
        print(
            f"error: this command needs {str(error.name).partition('.')[0]}, which is not "
            "installed. Run `pip install .` in a clone to install everything.",
            file=sys.stderr,
        )
        return 2
    except MemoryError:
        print("error: out of memory. Give less input, or use a larger machine.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to go on.", file=sys.stderr)
        return 130


def evaluate_main() -> int:
    """Run `organbench-evaluate`, the same as `organbench evaluate`."""
    return main(["evaluate", *sys.argv[1:]])
