"""Assembling the report: one HTML page, and the files of its figures and tables."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import pandas as pd

from nnunet_organbench import wording
from nnunet_organbench.progress import progress
from nnunet_organbench.report import acceptance, answer, charts, descriptions, figures, measures
from nnunet_organbench.report.agreement import agreement
from nnunet_organbench.report.canvas import house_style
from nnunet_organbench.report.chooser import chooser_data
from nnunet_organbench.report.curves import training_section
from nnunet_organbench.report.methods import departures, methods
from nnunet_organbench.report.observers import observer_section
from nnunet_organbench.report.organ_map import OrganMap, organ_map
from nnunet_organbench.report.panels import TONES, Chart
from nnunet_organbench.report.parts import Block, Picture, Section, context, shown_organs
from nnunet_organbench.report.risk import risk_section
from nnunet_organbench.report.score_tables import ScoreTables
from nnunet_organbench.report.tables import Table
from nnunet_organbench.report.templating import environment
from nnunet_organbench.report.wanted import FAILING, MAX_ORGANS
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.results import Results

_FOLDERS = {"tex": "tables", "md": "tables", "png": "figures", "pdf": "figures", "svg": "figures"}
# What a missing section needs. The others are only for those who ask for them.
_NEEDS = {
    "Acceptance": "limits by organ and metric (--limits)",
    "Observers": "other people's contours of the same cases (organbench-evaluate --observers)",
    "Quality flags": "predictions with the quality.csv that organbench predict writes",
    "Chooser": "two models",
    "Agreement": "two cohorts (organbench compare --cohort)",
    "Gaps": "two models that can be tested (see Tests)",
    "Significance": "two models that can be tested (see Tests)",
    "Ranks": "two models, on a held-out set or on several folds",
    "Overlays": "the label maps, which saved scores do not hold (organbench-evaluate)",
    "Where models differ": "two models",
    "Organ size": "the organs' volumes (a column reference_ml)",
    "Sensitivity": "NSD at several tolerances, or the image's diagonal (our own cases.csv)",
    "Subgroups": "a table that groups these cases (--case-table)",
    "Costs": "a table of the models' costs (--costs)",
}


@dataclass(frozen=True)
class _Cohort:
    name: str
    folder: str
    results: Results
    acceptance: list[Section]
    headline: list[str]
    remarks: list[str]
    maps: list[OrganMap]
    opening: list[Block]
    chooser: dict[str, Any] | None
    sections: list[Section]
    missing: list[str]


def render(
    results: Mapping[str, Assessed],
    folders: Mapping[str, str],
    costs: Mapping[str, pd.DataFrame | None],
    overlays: Mapping[str, list[Picture]],
) -> tuple[str, dict[str, bytes]]:
    """Return the page, and the files of the figures and tables by their relative paths.

    Args:
        results: By cohort, as are the others. Held-out cohorts come first on the page.
        folders: Each with its slash, or "".
        costs: Each indexed by model.
        overlays: The pictures of label maps.
    """
    order = sorted(results, key=lambda name: results[name].cube.cross_validated)
    with house_style():
        cohorts = [
            _cohort(name, folders[name], results[name], costs[name], overlays[name], order)
            for name in order
        ]
    between = list(agreement(results))
    files = dict(_files("", between))
    for cohort in cohorts:
        sections = [*cohort.acceptance, *cohort.sections]
        blocks = (block for section in sections for block in section.blocks)
        files.update(_files(cohort.folder, [*cohort.maps, *cohort.opening, *blocks]))
    page = environment().get_template("report.html")
    judged = any(each.judged for each in results.values())
    return page.render(
        title="Do the contours meet the limits?" if judged else "Which model, for which organ?",
        cohorts=cohorts,
        agreement=between,
        findings=findings(results),
        tones=TONES,
        wording=wording,
    ), files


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


def _cohort(
    name: str,
    folder: str,
    results: Assessed,
    costs: pd.DataFrame | None,
    overlays: list[Picture],
    cohorts: list[str],
) -> _Cohort:
    organs = [OVERALL, *shown_organs(results)]
    maps = [
        organ_map(results, metric, organs, context(results, name, metric.label))
        for metric in results.cube.headline
        if not charts.lack(results, "map", metric)
    ]
    opening = [] if maps else [_placed(ScoreTables(results).one_model(), results, name)]
    failing = [picture for picture in overlays if picture.name.startswith(FAILING)]
    judged = [
        Section(title, placed)
        for title, blocks in _acceptance(results, failing).items()
        if (placed := [_placed(block, results, name) for block in blocks])
    ]
    parts = _parts(results, organs, costs, overlays[len(failing) :], is_first=name == cohorts[0])
    sections = []
    with progress("Making the report", len(parts)) as advance:
        for title, blocks in parts.items():
            sections.append(Section(title, [_placed(b, results, name) for b in chain(*blocks)]))
            advance(1)
    headline, remarks = list(answer.headline(results)), list(_remarks(results))
    chooser = chooser_data(results, costs)
    present: dict[str, object] = {
        "Acceptance": judged,
        "Chooser": chooser,
        "Agreement": len(cohorts) > 1,
    }
    present |= {section.title: section.blocks for section in sections if section.title in _NEEDS}
    missing = [f"{title}: needs {_NEEDS[title]}." for title in present if not present[title]]
    return _Cohort(
        name, folder, results, judged, headline, remarks, maps, opening, chooser, sections, missing
    )


def _acceptance(results: Assessed, pictures: list[Picture]) -> dict[str, Iterable[Block]]:
    """Return the sections that open the report if there are limits."""
    if not results.judged:
        return {}
    return {
        "Acceptance": acceptance.pass_rates(results, results.judged),
        "Failing cases": acceptance.failing_cases(results.judged, pictures),
    }


def _parts(
    results: Assessed,
    organs: list[str],
    costs: pd.DataFrame | None,
    overlays: list[Picture],
    *,
    is_first: bool,
) -> dict[str, list[Iterable[Block]]]:
    """Return each section's parts, which are made only as they are reached."""
    tables, several = ScoreTables(results), len(results.cube.models) > 1

    def chart(kind: str) -> Iterator[Chart]:
        for place, metric in enumerate(results.cube.headline):
            if not charts.lack(results, kind, metric):
                yield replace(charts.KINDS[kind](results, metric, organs), folded=place > 0)

    return {
        "Observers": [observer_section(results)],
        "Ratings": [measures.ratings(results)],
        "Lesions": [measures.lesions(results)],
        "Radiotherapy": [measures.radiotherapy(results)],
        "Cases": [chart("cases")],
        "Gaps": [chart("gaps")],
        "Significance": [chart("significance")],
        "Ranks": [chart("ranks"), tables.ranks()] if several and results.design.intervals else [],
        "Overlays": [_overlays(results, overlays)],
        "Scores": [
            *(tables.overall(), descriptions.optimistic(results), tables.seeds()),
            *(answer.leaders(results), figures.heat_map(results), tables.per_organ()),
        ],
        "Training": [training_section(results, results.training, curves=is_first)],
        "Tests": [[results.untested] if results.untested else tables.tests()],
        "Failures": [
            descriptions.false_positives(results),
            tables.failures(),
            descriptions.worst_cases(results),
        ],
        "Quality flags": [risk_section(results.flags)],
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


def _placed(block: Block, results: Results, cohort: str) -> Block:
    """Give a table or a chart what its own file must say about the cohort."""
    if isinstance(block, Table | Chart):
        words = " ".join([block.title, *getattr(block, "header", ())])
        return replace(block, context=context(results, cohort, words))
    return block


def _remarks(results: Assessed) -> Iterator[str]:
    """Yield what a reader must know to read the map."""
    if results.design.over_runs and not results.untested:
        yield (
            "These verdicts allow for the noise between training runs. So they are about the "
            "architectures and their recipe, on this data set."
        )
    yield from departures(results)
    if not results.optimistic.empty:
        yield (
            "Not ranked here, because they were chosen on these cases: "
            f"{wording.listing(results.optimistic['model'].unique())}. Their optimistic means are "
            "under Scores."
        )
    yield from filter(None, [results.penalty, results.false_positive_note])
    if (shown := len(shown_organs(results))) < (organs := results.cube.counts[2]):
        yield (
            f"The page shows the {shown} of {organs} organs on which the models differ most. "
            "Overall is over all of them, and the CSV files have them all."
        )


def _overlays(results: Results, pictures: list[Picture]) -> Iterator[Block]:
    if pictures and results.cube.counts[2] > MAX_ORGANS:
        yield f"The worst cases are shown for the {MAX_ORGANS} organs with the worst means."
    yield from pictures


def _files(folder: str, blocks: Iterable[Block | OrganMap]) -> Iterator[tuple[str, bytes]]:
    for block in blocks:
        if not isinstance(block, str):
            for ending in sorted(block.files.keys() & _FOLDERS):
                yield f"{folder}{_FOLDERS[ending]}/{block.name}.{ending}", block.files[ending]
