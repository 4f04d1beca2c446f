"""The results as users get them: the tables, and each chart as a matplotlib figure."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nnunet_organbench.errors import InputError, unknown_choice
from nnunet_organbench.stats.assessed import Assessed
from nnunet_organbench.stats.cube import OVERALL
from nnunet_organbench.stats.names import find_metric, find_organ

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PlottableResults(Assessed):
    """One cohort's tables, which can draw the report's charts."""

    def plot(
        self,
        kind: str = "map",
        metric: str | None = None,
        organs: str | Iterable[str] | None = None,
    ) -> "Figure":
        """Draw one of the report's charts.

        Args:
            kind: `map`, `cases`, `gaps`, `significance` or `ranks`.
            metric: Such as "dice" or "HD95". Default: the first of the report.
            organs: One or more, of which "overall" may be one. Default: those of the report.

        Raises:
            InputError: Saying what the chart needs, if these scores do not have it.
        """
        # These import matplotlib.
        from nnunet_organbench.report import charts
        from nnunet_organbench.report.canvas import draw_chart
        from nnunet_organbench.report.organ_map import organ_map
        from nnunet_organbench.report.parts import context, shown_organs

        kinds = {"map": lambda *given: organ_map(*given).chart, **charts.KINDS}
        if kind not in kinds:
            raise InputError(unknown_choice("plot", kind, kinds))
        cube = self.cube
        chosen = cube.headline[0] if metric is None else find_metric(metric, cube.metrics)
        if lack := charts.lack(self, kind, chosen):
            raise InputError(f"the plot {kind!r} cannot be drawn. {lack}")
        if organs is None:
            names = [OVERALL, *shown_organs(self)]
        else:
            given = [organs] if isinstance(organs, str) else organs
            names = [*dict.fromkeys(find_organ(name, cube.scored_organs) for name in given)]
        if self.by_organ(chosen.column).loc[names].isna().all(axis=None):
            raise InputError(f"none of those organs has a {chosen.label} score. Choose others.")
        return draw_chart(kinds[kind](self, chosen, names), context(self, "", chosen.label))
