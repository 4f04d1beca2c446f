"""What a combination is made of. All that data decide is decided here, on cross-validation."""

from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from nnunet_organbench.files import read_json
from nnunet_organbench.inference.manifest import Manifest, Member, organs_of, read_manifest
from nnunet_organbench.inference.training_data import training_orientation, training_volumes
from nnunet_organbench.io.labels import load_label_set
from nnunet_organbench.io.readers.formats import list_volumes
from nnunet_organbench.stats.results import analyse
from nnunet_organbench.study.combining.filters import choose_filters
from nnunet_organbench.study.combining.rows import Combination, Run
from nnunet_organbench.study.combining.settings import TOP3
from nnunet_organbench.study.models import Repeat
from nnunet_organbench.study.scoring import score_cohort
from nnunet_organbench.study.study import Study

# By a member's label, its weight for each organ. None weighs all organs alike.
Weights = Mapping[str, dict[str, float] | None]


def manifest_of(study: Study, run: Repeat | Run) -> Manifest:
    """Describe a trained model as the study uses it, or read what a combination has chosen."""
    if isinstance(run, Run):
        return read_manifest(run.folder)
    member = Member(
        folder=str(run.folder),
        folds=[*map(str, study.folds)],
        checkpoint=f"checkpoint_{study.settings.checkpoint}.pth",
        orientation=training_orientation(run.folder),
    )
    return Manifest(name=run.name, members=[member], volumes_ml=training_volumes(run.folder))


def choose_members(study: Study, row: Combination) -> Weights:
    """Choose by the mean Dice over all seeds, as the report shows it."""
    if not row.is_chosen:
        return dict.fromkeys(model.label for model in row.sources)
    folders = {model.label: {r.seed: r.folder for r in model.repeats} for model in row.sources}
    with FileLock(study.output / "steps" / "writing.lock"):
        results = analyse(score_cohort(study, None, folders))
    if row.rule == TOP3:
        return dict.fromkeys(results.ranked_models[:3])
    # The models come best first, so a tie, or an organ that no case has, goes to the best overall.
    means, file = results.by_organ("dice").fillna(0), study.preprocessed / "dataset.json"
    labels = load_label_set(file)
    weights: dict[str, dict[str, float]] = {}
    for organ in organs_of(read_json(file)):
        scored = labels.find(organ)
        best = means.loc[scored].idxmax() if scored in means.index else means.columns[0]
        weights.setdefault(str(best), {})[organ] = 1.0
    return weights


def ensemble_manifest(study: Study, row: Combination, run: Run, weights: Weights) -> Manifest:
    """Describe one seed of an ensemble."""
    parts = {
        model.label: manifest_of(study, source)
        for model, source in zip(row.sources, run.sources, strict=True)
        if model.label in weights
    }
    members = [m.members[0].model_copy(update={"weights": weights[n]}) for n, m in parts.items()]
    volumes = next((part.volumes_ml for part in parts.values() if part.volumes_ml), {})
    return Manifest(name=run.name, members=members, volumes_ml=volumes)


def filtered_manifest(study: Study, run: Run) -> Manifest:
    """Describe a run's source with the filters that raise its cross-validated Dice."""
    (source,) = run.sources
    references = list_volumes(study.preprocessed / "gt_segmentations")
    maps = (list_volumes(validation_folder(source, fold)) for fold in study.folds)
    pairs = [(references[case], path) for fold in maps for case, path in fold.items()]
    steps = choose_filters(pairs, read_json(study.preprocessed / "dataset.json"))
    return manifest_of(study, source).model_copy(update={"name": run.name, "keep_largest": steps})


def validation_folder(run: Repeat | Run, fold: int) -> Path:
    """Return the folder with a run's maps of the cases that this fold held out."""
    return run.fold_folder(fold) / "validation"
