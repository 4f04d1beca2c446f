"""Assembling the report: one HTML page, and the files of its figures and tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from nnunet_organbench import wording
from nnunet_organbench.progress import progress
from nnunet_organbench.report import descriptions, figures
from nnunet_organbench.report.answer import Answer, answers, chooser_data, headline
from nnunet_organbench.report.canvas import house_style
from nnunet_organbench.report.methods import methods
from nnunet_organbench.report.overlays import MAX_ORGANS
from nnunet_organbench.report.parts import Block, Picture, Section
from nnunet_organbench.report.score_tables import ScoreTables
from nnunet_organbench.report.tables import Table
from nnunet_organbench.stats import verdicts
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results


@dataclass(frozen=True)
class _Cohort:
    name: str
    folder: str
    results: Results
    answers: dict[tuple[str, str], Answer]
    chooser: dict[str, Any] | None
    sections: list[Section]


def render(
    results: Mapping[str, Results],
    folders: Mapping[str, str],
    costs: pd.DataFrame | None,
    overlays: Mapping[str, list[Picture]],
) -> tuple[str, dict[str, bytes]]:
    """Return the page, and the files of the figures and tables by their relative paths.

    Args:
        results: By cohort. Tested cohorts come first on the page.
        folders: Each cohort's folder with its slash, or "".
        costs: Indexed by model.
        overlays: By cohort.
    """
    with house_style():
        cohorts = [
            _Cohort(
                name,
                folders[name],
                r,
                answers(r),
                chooser_data(r, costs),
                _sections(r, costs, overlays[name]),
            )
            for name, r in sorted(results.items(), key=lambda item: item[1].cube.cross_validated)
        ]
    agreement = list(descriptions.agreement(results))
    files = dict(_files("", agreement))
    for cohort in cohorts:
        files.update(_files(cohort.folder, (b for s in cohort.sections for b in s.blocks)))
    environment = Environment(
        loader=PackageLoader("nnunet_organbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        cohorts=cohorts,
        agreement=agreement,
        findings=findings(results),
        headline=headline,
        overall=OVERALL,
        verdicts=verdicts,
        wording=wording,
    )
    return page, files


def findings(results: Mapping[str, Results]) -> list[str]:
    """Return each finding once, naming its cohorts unless it holds for all."""
    cohorts: dict[str, list[str]] = {}
    for name, result in results.items():
        for finding in dict.fromkeys(result.findings):
            cohorts.setdefault(finding, []).append(name)
    return [
        finding if len(names) == len(results) else f"{wording.listing(names)}: {finding}"
        for finding, names in cohorts.items()
    ]


def _sections(
    results: Results, costs: pd.DataFrame | None, overlays: list[Picture]
) -> list[Section]:
    tables, several = ScoreTables(results), len(results.cube.models) > 1
    # Each part is made only as it is reached.
    parts: dict[str, list[Iterable[Block]]] = {
        "Overall": [tables.overall()],
        "By organ": [figures.heat_map(results), tables.per_organ()],
        "Tests": [[results.untested] if results.untested else tables.tests()],
        "Failures": [
            tables.failures(),
            descriptions.worst_cases(results),
            _overlays(results, overlays),
        ],
        "Where models differ": (
            [descriptions.differences(results), figures.dice_against_hd95(results)]
            if several
            else []
        ),
        "Organ size": [figures.volumes(results), figures.hd95_by_size(results)],
        "Sensitivity": [descriptions.sensitivity(results)],
        "Subgroups": [descriptions.subgroups(results)],
        "Costs": (
            []
            if costs is None
            else [
                descriptions.efficiency(results, costs),
                figures.score_against_parameters(results, costs),
            ]
        ),
        "Methods": [methods(results)],
    }
    sections = []
    with progress("Making the report", len(parts)) as advance:
        for title, blocks in parts.items():
            sections.append(Section(title, list(chain(*blocks))))
            advance(1)
    return [section for section in sections if section.blocks]


def _overlays(results: Results, pictures: list[Picture]) -> Iterator[Block]:
    if not (pictures or results.scores.read_case):
        yield "Slice overlays need the label maps, which saved scores do not hold."
    elif len(results.cube.organs) > MAX_ORGANS:
        yield f"Slices are shown for the {MAX_ORGANS} organs with the worst means."
    yield from pictures


def _files(folder: str, blocks: Iterable[Block]) -> Iterator[tuple[str, bytes]]:
    for block in blocks:
        if isinstance(block, Table):
            yield f"{folder}tables/{block.name}.tex", block.latex().encode()
            yield f"{folder}tables/{block.name}.md", block.markdown().encode()
        elif isinstance(block, Picture):
            yield f"{folder}figures/{block.name}.png", block.png
            yield f"{folder}figures/{block.name}.pdf", block.pdf
