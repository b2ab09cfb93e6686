"""Plots of a table and its factorisation.

Each draws on the Matplotlib axes `ax`, or else in a new figure, and returns the axes.
"""

from givdist.report.cell_map import cell_map
from givdist.report.fit_plots import fit_by_column, fitted_against_observed
from givdist.report.model_plots import component_profiles, convergence, rank_curve, row_scores
from givdist.report.source_plots import source_profile, source_series, source_shares

__all__ = [
    "cell_map",
    "component_profiles",
    "convergence",
    "fit_by_column",
    "fitted_against_observed",
    "rank_curve",
    "row_scores",
    "source_profile",
    "source_series",
    "source_shares",
]
