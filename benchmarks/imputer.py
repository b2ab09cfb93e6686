"""The default imputer on chemistry, dirty, long, mixed and mostly empty tables, and its draws."""

import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import gmean

import givdist
from benchmarks import chemistry, imputation, tables
from benchmarks.timing import local_cluster, one_core, side_by_side, timed
from givdist import NeuralImputer

TYPOS = {"times 10": lambda x: 10 * x, "times 1,000": lambda x: 1000 * x, "-9999": lambda x: -9999}


def _row(work, measure, result, target):
    return {"work": work, "measure": measure, "result": result, "target": target}


def _folder(run):
    """The other public tables lie beside the soil table."""
    return run.soil and run.soil.parent


def coverage(done, values, where):
    return float(
        ((done["lower"].values <= values) & (values <= done["upper"].values))[where].mean()
    )


def log_error(filled, case):
    return np.sqrt(np.mean(np.log(filled[case.test] / case.values[case.test]) ** 2))


def under_limits(case, **settings):
    """The error over the censored EM's and over half the limit's, and the ranges' coverage."""
    done = NeuralImputer(**settings).fit(case.data).complete(case.data)
    ours, peers = done["value"].values, (chemistry.censored_em(case), case.bounds[1] / 2)
    ratios = (log_error(ours, case) / log_error(peer, case) for peer in peers)
    return (*ratios, coverage(done, case.values, case.test))


def _chemistry(run):
    cases = dict(chemistry.cases(_folder(run), run.pick(chemistry.TABLES, ["olive"])))
    for scale in run.pick(("auto", "linear", "log"), ["auto"]):
        found = [under_limits(case, scale=scale, random_state=run.seed) for case in cases.values()]
        (em, half, held), work = np.transpose(found), f'chemistry, {len(cases)} cases, "{scale}"'
        if scale == "auto":
            yield _row(work, "error over the censored EM's", f"{gmean(em):.3f}", "0.97")
            yield _row(work, "worst over half the limit's", f"{half.max():.3f}", "under 1")
        result = f"{held.mean():.0%}, and {held.min():.0%} at least"
        yield _row(work, "90% ranges cover", result, "86 to 94%, and 75%")


def typo_ratios(values, seed=0):
    """For each kind of typo in one cell, the error in the other gaps over the clean table's."""
    rng, gappy = np.random.default_rng(seed), imputation.with_gaps(values, 0.15, seed)
    cell = tuple(rng.choice(np.argwhere(gappy > 0)))

    def error(table):
        return imputation.error(NeuralImputer().fit_transform(table), values, gappy)

    clean, ratios = error(gappy), {}
    for name, mistype in TYPOS.items():
        dirty = gappy.copy()
        dirty[cell] = mistype(values[cell])
        ratios[name] = error(dirty) / clean
    return ratios


def _typos(run):
    names = run.pick(imputation.FURTHER_TABLES, ["MASS/crabs"])
    worst = max(max(typo_ratios(imputation.table(name), run.seed).values()) for name in names)
    measure = "worst error in the rest, over the clean table's"
    yield _row(f"one typo, in {len(names)} tables", measure, f"{worst:.3f}", "1.10")


def _long(run, names=tables.LONG, label="long"):
    ratios = []
    for name in run.pick(names, list(names)[:1]):
        values = tables.long_table(name, run.rows(100_000), run.seed)
        gappy, filled = imputation.with_gaps(values, 0.1, run.seed), {}

        def fill(side, method, gappy=gappy, filled=filled):
            return timed(lambda: filled.update({side: method(gappy)}))

        with one_core():
            ours, peer = fill("ours", NeuralImputer().fit_transform), fill("peer", tables.boosted)
            speed = side_by_side(run, ours, peer, at_most=1)
        errors = {side: imputation.error(own, values, gappy) for side, own in filled.items()}
        ratios.append(errors["ours"] / errors["peer"])
        yield _row(f"{label}, {name}", "error over boosted's", f"{ratios[-1]:.3f}", "1.03")
        yield _row(f"{label}, {name}", "time on one core", speed["ratio (range)"], speed["target"])
    yield _row(label, "error over boosted's", f"{gmean(ratios):.3f}", "0.97")


def _further(run):
    if not run.toy:
        yield from _long(run, tables.FURTHER_LONG, "further long")


def with_blanks(frame, share, seed):
    """The frame with that share of all its cells removed, and which those are."""
    draws = np.random.default_rng(seed).random(frame.shape)
    hidden = pd.DataFrame(draws < share, frame.index, frame.columns) & frame.notna()
    floats = {name: float for name, column in frame.items() if tables.is_number(column)}
    return frame.astype(floats).mask(hidden), hidden


def neural_fill(gappy):
    """Categories from `fill`, and numbers as they are estimated, without rounding."""
    imputer = NeuralImputer().fit(gappy)
    filled = imputer.fill(gappy)
    for name, numbers in imputer.transform(gappy).items():
        filled[name] = (
            numbers if tables.is_number(gappy[name]) else bracket_of(numbers, gappy[name])
        )
    return filled


def bracket_of(numbers, answers):
    """Answers such as `<6m` and `>6m` are filled with numbers. The answer that holds each."""
    cells = givdist.read_table(answers.dropna().to_frame()).isel(column=0)
    ends = pd.DataFrame({end: cells[end].values for end in ("lo", "hi")}, answers.dropna())
    ends, numbers = ends[cells["mask"].values].drop_duplicates(), numbers.to_numpy()[:, None]
    outside = np.maximum(ends["lo"].to_numpy() - numbers, numbers - ends["hi"].to_numpy())
    return ends.index[outside.argmin(1)]


def mixed_errors(frame, fills, seed=0, share=0.2):
    """By method, the error on numbers and on categories."""
    gappy, hidden = with_blanks(frame, share, seed)
    found = {name: tables.mixed_errors(fill(gappy), frame, hidden) for name, fill in fills.items()}
    return pd.DataFrame(found)


def _forests(run):
    return partial(tables.forests, trees=run.pick(100, 3))


def _mixed(run):
    fills, ratios = {"ours": neural_fill, "forests": _forests(run)}, []
    for name in run.pick(tables.MIXED, ["carData/SLID"]):
        errors = mixed_errors(tables.mixed_table(name, run.rows(1500)), fills, run.seed)
        ratios.append(errors["ours"] / errors["forests"])
    for kind, ratio, target in zip(ratios[0].index, gmean(ratios), ("0.93", "0.96"), strict=True):
        yield _row("mixed", f"error on {kind}, over the forests'", f"{ratio:.3f}", target)


def titre_errors(path, models, seed=0):
    """Each model's RMSE of the logs, on a tenth of the pairs that have an exact titre."""
    records = pd.read_csv(path, sep="\t", dtype=str)[["virusStrain", "serumIsolate", "titer"]]
    pairs, exact = records["virusStrain"] + records["serumIsolate"], records["titer"].str.isdigit()
    distinct = pairs[exact].unique()
    hidden = pairs.isin(distinct[np.random.default_rng(seed).random(len(distinct)) < 0.1])
    data = givdist.read_table(
        records[~hidden], row="virusStrain", column="serumIsolate", value="titer"
    )
    test = records[hidden & exact]
    rows = data.get_index("row").get_indexer(test["virusStrain"])
    columns = data.get_index("column").get_indexer(test["serumIsolate"])
    seen, errors = (rows >= 0) & (columns >= 0), []
    for model in models:
        found = model.fit(data).complete(data)["value"].values[rows[seen], columns[seen]]
        errors.append(np.sqrt(np.mean(np.log(found / test["titer"][seen].astype(float)) ** 2)))
    return errors


def _titres(run):
    if run.soil and not run.toy:
        models = NeuralImputer(), givdist.IntervalNMF(scale="log")
        ours, peer = titre_errors(_folder(run) / "h3n2-titres.tsv", models, run.seed)
        measure = 'error over `IntervalNMF(scale="log")`'
        yield _row("titres", measure, f"{ours / peer:.3f}", "1.05")


def _growth(run):
    """All sizes are judged on the same new rows."""
    sizes = run.pick((10_000, 100_000, run.rows(1_000_000)), [150])
    values = imputation.curved(sizes[-1] + 20_000, run.pick(20, 3), run.seed)
    gappy, path = imputation.with_gaps(values, 0.1, run.seed), run.folder / "curved.zarr"
    new = slice(-run.pick(20_000, 100), None)
    with run.pick(partial(local_cluster, 2, memory_limit="1GiB"), one_core)():
        for rows in sizes:
            givdist.write_store(gappy[:rows], path, overwrite=True)
            started = time.perf_counter()
            imputer = NeuralImputer().fit(path)
            seconds = time.perf_counter() - started
            error = imputation.error(imputer.transform(gappy[new]), values[new], gappy[new])
            work = f"curved, {rows:,} rows, two 1 GiB workers"
            yield _row(work, "error", f"{error:.4f}, in {seconds:.0f} s", "falls")


def unseen_table(name, most_rows=1000):
    """As it comes, with its gaps, its text and its identifiers."""
    frame = tables.r_table(name)
    return frame.sample(min(len(frame), most_rows), random_state=0).sort_index()


def unseen_errors(name, seed=0, forests=tables.forests):
    """Each method's errors. The peers get the numbers and the categories alone."""
    frame = unseen_table(name)
    gappy, hidden = with_blanks(frame, 0.2, seed)
    counts, levels = gappy.count(), gappy.nunique()
    few = (levels <= 100) & (2 * levels <= counts)
    judged = [n for n in frame if counts[n] and (few[n] or tables.is_number(frame[n]))]
    filled = {
        "ours": neural_fill(gappy),
        "mean or mode": tables.mean_or_mode(gappy[judged]),
        "forests": forests(gappy[judged]),
    }
    return pd.DataFrame(
        {n: tables.mixed_errors(f, frame[judged], hidden) for n, f in filled.items()}
    )


def _unseen(run):
    names = run.pick(tables.unseen(run.seed), ["MASS/Sitka"])
    found, refused = {}, []
    for name in names:
        try:
            found[name] = unseen_errors(name, run.seed, _forests(run))
        except givdist.InputError:
            refused.append(name)
    if refused:
        yield _row(f"{len(names)} unseen tables", "refused", ", ".join(refused), "none")
    errors = pd.concat(found)
    for kind, own in errors.dropna().groupby(level=1):
        own = own[(own > 0).all(axis=1)]
        for peer, target in (("mean or mode", "1.02 at worst"), ("forests", "")):
            ratios = own["ours"] / own[peer]
            result = f"{gmean(ratios):.3f}, and {ratios.max():.3f} at worst ({ratios.idxmax()[0]})"
            yield _row(f"{len(own)} unseen tables", f"{kind}, over the {peer}", result, target)


def correlation_error(case, draws):
    """The mean error in the correlations between the logs of the censored columns."""
    censored = case.test.any(0)
    found = np.mean([np.corrcoef(np.log(table[:, censored]).T) for table in draws], 0)
    truth = np.corrcoef(np.log(case.values[:, censored]).T)
    return np.abs(found - truth)[np.triu_indices(censored.sum(), 1)].mean()


def _draws(run):
    name = "soil" if run.soil and not run.toy else "olive"
    for percentile, target in run.pick(((30, 0.035), (50, 0.05), (70, 0.07)), [(50, "")]):
        case = chemistry.raised(chemistry.table(name, _folder(run)), percentile)
        imputer = NeuralImputer().fit(case.data)
        error = correlation_error(case, imputer.draw(case.data, 20, run.seed).values)
        yield _row(
            f"{name}, {percentile}% censored", "error in correlations", f"{error:.3f}", target
        )
    with one_core():
        sides = (timed(partial(work, case.data)) for work in (imputer.draw, imputer.complete))
        speed = side_by_side(run, *sides, at_most=5)
    yield _row(name, "20 draws against `complete`", speed["ratio (range)"], speed["target"])


ROWS = {
    "chemistry": _chemistry,
    "typos": _typos,
    "long": _long,
    "further": _further,
    "mixed": _mixed,
    "titres": _titres,
    "growth": _growth,
    "unseen": _unseen,
    "draws": _draws,
}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
