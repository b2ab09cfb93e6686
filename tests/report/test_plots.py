import io
from xml.etree import ElementTree

import dask
import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from scipy import sparse

import givdist
from givdist import InputError, IntervalNMF, from_bounds, plots
from givdist.report.drawing import EXACT, INTERVAL, MISSING
from tests.report.cases import as_records


def heights(ax):
    return np.array([[bar.get_height() for bar in bars] for bars in ax.containers])


def names(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture(params=["dense", "lazy", "sparse", "store"])
def same_lab(request, lab, tmp_path):
    """The same cells in each layout, worked on in several blocks."""
    if request.param == "store":
        givdist.write_store(lab, tmp_path / "lab.zarr")
    forms = {"lazy": lab.chunk(row=70), "sparse": as_records(lab), "store": tmp_path / "lab.zarr"}
    with dask.config.set({"givdist.block-shape": (64, 5)}):
        yield forms.get(request.param, lab)


def test_the_map_gives_each_cell_its_colour(lab, same_lab, ax):
    assert plots.cell_map(same_lab, ax=ax) is ax
    kinds = lab["mask"].values * (1 + (lab["lo"] < lab["hi"]).values)
    colours = np.array([to_rgb(colour) for colour in (MISSING, EXACT, INTERVAL)])
    np.testing.assert_allclose(ax.images[0].get_array(), colours[kinds])
    assert legend(ax)[:2] == [f"Exact ({(kinds == 1).sum():,})", f"Interval ({(kinds == 2).sum()})"]


def test_a_large_map_blends_its_cells(ax):
    lo = np.ones((2400, 1200), np.float32)
    hi = lo.copy()
    hi[::2, :600] = 2
    plots.cell_map(from_bounds(lo, hi), ax=ax)
    image = ax.images[0].get_array()
    assert image.shape == (240, 600, 3)
    assert np.allclose(image[:, :300], np.mean([to_rgb(EXACT), to_rgb(INTERVAL)], 0))
    assert np.allclose(image[:, 300:], to_rgb(EXACT))


@pytest.mark.parametrize(("absent", "exact"), [("zero", "900"), ("missing", "30")])
def test_the_map_knows_what_absent_means(ax, absent, exact):
    plots.cell_map(givdist.from_sparse(sparse.eye_array(30), absent), ax=ax)
    assert legend(ax)[0] == f"Exact ({exact})"


def test_profiles_are_shares_whatever_the_units(model, ax):
    assert plots.component_profiles(model, ax=ax) is ax
    shares = heights(ax) / heights(ax).sum(0)
    first = shares[shares[:, 0].argmax()]
    np.testing.assert_allclose(first, [1, 1, 1, 1, 0, 0, 0, 0], atol=0.12)
    np.testing.assert_allclose(heights(ax).sum(0), heights(ax)[:, 0].sum())


def test_log_profiles_leave_out_offsets_and_empty_columns(ax):
    scores = np.random.default_rng(0).normal(size=(100, 1))
    values = np.exp(scores * [1, 0.5, 0.25, np.nan]) * [1, 1e6, 1e-6, 1]
    plots.component_profiles(IntervalNMF(1, scale="log").fit(values), ax=ax)
    np.testing.assert_allclose(heights(ax)[0] / heights(ax)[0, 0], [1, 0.5, 0.25], atol=0.01)
    assert f"×{np.exp(scores.std()):.2}" in ax.get_title("left")


def test_wide_profiles_keep_each_components_own_columns(ax):
    rng = np.random.default_rng(0)
    components = np.full((2, 300), 0.5)
    components[:, [17, 290]] = 5 * np.eye(2)
    values = rng.gamma(2, 1, (60, 2)) @ components + rng.normal(0, 0.05, (60, 300))
    plots.component_profiles(IntervalNMF(2, noise="shared").fit(values), ax=ax)
    assert len(names(ax)) == 80
    assert {"17", "290"} <= set(names(ax))


def test_row_scores(model, ax):
    assert plots.row_scores(model, (2, 1), ax=ax) is ax
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), model.row_factors_[:, ::-1])
    assert {text.get_text() for text in ax.texts} == set(model.rows_[model.row_factors_.argmax(0)])
    with pytest.raises(InputError, match="from 1 to 2"):
        plots.row_scores(model, (0, 1), ax=ax)


def test_convergence(model, ax):
    assert plots.convergence(model, ax=ax) is ax
    objective = model.history_["objective"]
    np.testing.assert_allclose(ax.lines[0].get_ydata() + objective.min(), objective)


def test_rank_curve(lab, model, ax):
    assert plots.rank_curve(model, ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.rank_scores_["score"])
    assert legend(ax) == ["Chosen: 2"]
    ax.clear()
    plots.rank_curve(givdist.select_rank(lab, [1, 2, 4]), ax=ax)
    assert list(ax.lines[0].get_xdata()) == [1, 2, 4]
    with pytest.raises(InputError, match="the rank was given"):
        plots.rank_curve(IntervalNMF(1).fit(lab), ax=ax)


@pytest.fixture(scope="module", params=["linear", "log"])
def on_each_scale(lab, request):
    return IntervalNMF(2, scale=request.param).fit(lab)


def test_exact_cells_are_dots_and_intervals_are_lines(lab, same_lab, ax, on_each_scale):
    model, scale = on_each_scale, on_each_scale.scale
    assert plots.fitted_against_observed(model, same_lab, "a", ax=ax) is ax
    lo, hi = lab["lo"].values[:, 0], lab["hi"].values[:, 0]
    fitted = model.inverse_transform(model.transform(lab))[:, 0]
    dots, lines = ax.collections[0].get_offsets(), np.array(ax.collections[1].get_segments())
    np.testing.assert_allclose(dots, np.column_stack([lo, fitted])[lo == hi], atol=1e-12)
    np.testing.assert_allclose(lines[:, 0, 1], fitted[lo < hi], atol=1e-12)
    # `<1` starts at the floor, or at the edge where there is none.
    assert np.allclose(lines[:, :, 0], [0 if scale == "linear" else ax.get_xlim()[0], 1])
    assert ax.get_xscale() == scale


def test_mixed_units_are_standardised(lab, model, ax):
    plots.fitted_against_observed(model, lab, ax=ax)
    observed, fitted = np.array(ax.collections[0].get_offsets()).T
    assert observed.std() == pytest.approx(1, abs=0.05)
    assert (observed - fitted).std() < 0.1


def test_fit_by_column_is_r_squared(lab, model, same_lab, ax):
    assert plots.fit_by_column(model, same_lab, ax=ax) is ax
    values, fitted = lab["lo"].values[:, 1:], model.inverse_transform(model.transform(lab))[:, 1:]
    expected = 1 - np.nanmean((values - fitted) ** 2, 0) / np.nanvar(values, 0)
    np.testing.assert_allclose(heights(ax)[0, 1:], expected)


def test_noise_that_grows_is_judged_on_logarithms_and_drawn_in_the_datas_units(ax):
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(200, 1)) + rng.normal(0, 0.2, (200, 5)))
    values[0, 0] *= 50
    model = IntervalNMF(1).fit(values)
    assert model.likelihood_ == "relative"
    assert (heights(plots.fit_by_column(model, values, ax=ax)) > 0.85).all()
    ax.clear()
    plots.fitted_against_observed(model, values, 0, ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets()[:, 0], values[:, 0])


def test_new_rows_and_reordered_columns_are_matched_by_name(lab, ax):
    data = lab.copy(deep=True)
    noise = np.random.default_rng(1).normal(10, 1, 200)
    data["lo"][:, 6] = data["hi"][:, 6] = noise
    model = IntervalNMF(3).fit(data.isel(row=slice(120)))
    new = data.isel(row=slice(120, None), column=slice(None, None, -1))
    plots.fit_by_column(model, new, hidden=True, ax=ax)
    assert names(ax) == list("abcdefgh")
    assert (np.delete(heights(ax)[0], 6) > 0.95).all()
    assert dict(ax.lines[0].get_xydata())[6] < 0.3


def test_a_bad_column_or_model_is_refused(lab, model, ax):
    with pytest.raises(InputError, match="Did you mean 'a'"):
        plots.fitted_against_observed(model, lab, "A", ax=ax)
    with pytest.raises(InputError, match="IntervalNMF"):
        plots.convergence(lab, ax=ax)
    with pytest.raises(givdist.GivdistError, match="not fitted"):
        plots.convergence(IntervalNMF(), ax=ax)


@pytest.mark.filterwarnings("ignore:Glyph .* missing from")
@pytest.mark.parametrize(
    "draw",
    [
        lambda data, model, ax: plots.cell_map(data, ax=ax),
        lambda data, model, ax: plots.component_profiles(model, ax=ax),
        lambda data, model, ax: plots.fit_by_column(model, data, ax=ax),
    ],
)
def test_labels_stay_text(awkward, ax, draw):
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(*awkward, ax).figure.savefig(picture, format="svg")
    texts = {node.text for node in ElementTree.fromstring(picture.getvalue()).iter()}
    assert {"$x$", r"$\nope$", "=1+1", "<script>", "_under", "鉛"} <= texts


def test_without_axes_a_plot_makes_its_own_figure(model):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    figure = plots.convergence(model).figure
    assert pyplot.fignum_exists(figure.number)
    pyplot.close(figure)
