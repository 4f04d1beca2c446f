"""Run a whole study: plan, train, predict the test cohorts, score, test and report.

Finished steps are skipped and interrupted ones resume, so the same command also continues a
study. The exit status is 1 if a step failed.
"""

import argparse

from nnunet_organbench.cli.reporting import print_results

EXAMPLE = "organbench run study.toml --dry-run"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", metavar="STUDY.toml")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--dry-run", action="store_true", help="list the commands still to be run")
    mode.add_argument("--report-only", action="store_true", help="report on what has finished")


def run(args: argparse.Namespace) -> int:
    from nnunet_organbench.study.run import remaining_commands

    if args.dry_run:
        print("\n".join(remaining_commands(args.study)))
        return 0
    return run_and_print(args.study, report_only=args.report_only)


def run_and_print(study_file: str, *, report_only: bool = False) -> int:
    from nnunet_organbench.study.run import run_study

    outcome = run_study(study_file, report_only=report_only)
    for cohort, results in outcome.results.items():
        print_results(results, None, f"\n{cohort[0].upper()}{cohort[1:]}")
    if outcome.report:
        print(f"\nReport: {outcome.report}")
    for name, log in outcome.failed.items():
        print(f"{name} did not finish; see {log}")
    return int(bool(outcome.failed))
