"""However a fit's paths are arranged, it changes only its output, and a success leaves a model."""

import functools
import gc
import uuid

import dask
import fsspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import givdist
from givdist.runtime import checkpoint
from tests.servers import call_givdist

# As patterns, several of these match the others.
NAMES = ["r1", "r[1]", "r*", "r?", "r 1", "r%201"]
ENDINGS = ["", "", ".partial", ".replaced", ".checkpoint", ".givdist-lock"]
names = st.builds(str.__add__, st.sampled_from(NAMES), st.sampled_from(ENDINGS))


@st.composite
def arrangements(draw):
    """The input, output, checkpoint and scratch folder, each perhaps made from an earlier one."""
    paths = [draw(names)]
    for _ in range(3):
        earlier = draw(st.sampled_from(paths))
        nearby = [f"{earlier}/{draw(names)}", earlier + draw(st.sampled_from(ENDINGS))]
        paths.append(draw(st.one_of(names, names, st.sampled_from(nearby))))
    return tuple(draw(st.permutations(paths)))


@pytest.fixture
def stores(tmp_path, monkeypatch):
    """The files of a small store, and of a plain Zarr group."""
    monkeypatch.setattr(checkpoint, "FIRST_SAVE_SECONDS", 0)
    givdist.write_store(np.arange(24.0).reshape(8, 3), tmp_path / "x.zarr")
    found = [path for path in (tmp_path / "x.zarr").rglob("*") if path.is_file()]
    store = {str(path.relative_to(tmp_path / "x.zarr")): path.read_bytes() for path in found}
    return store, {"zarr.json": b'{"zarr_format": 3, "node_type": "group"}'}


def within(path, folder):
    return f"{path}/".startswith(f"{folder}/")


def check(root, stores, paths, replace):
    system, base = fsspec.url_to_fs(root, use_listings_cache=False)
    local, (store, group) = "://" not in root, stores
    source, output, state, scratch = paths

    def put(name, files):
        for key, content in files.items():
            if local:
                system.makedirs(f"{base}/{name}/{key}".rpartition("/")[0], exist_ok=True)
            system.pipe_file(f"{base}/{name}/{key}", content)

    def snapshot():
        return {name.removeprefix(f"{base}/"): system.cat_file(name) for name in system.find(base)}

    # Bystanders, wherever no path has been chosen.
    for name in {*NAMES, f"{output}.partial", f"{output}.replaced"}:
        if not any(within(path, name) or within(name, path) for path in set(paths) - {source}):
            put(name, group)
    if replace:
        put(output, group)
    put(source, store)
    before = snapshot()
    flags = ("--checkpoint", f"{root}/{state}", "--rank", 1, "--max-iter", 2, "--overwrite")
    flags += ("--likelihood", "normal")  # choosing one would be most of the work
    try:
        with dask.config.set(givdist={"scratch": f"{root}/{scratch}", "driver-limit": 50}):
            call_givdist("fit", f"{root}/{source}", "-o", f"{root}/{output}", *flags)
    except givdist.InputError:
        plain = not any(
            "/" in path or "lock" in path or ("?" in path and not local) for path in paths
        )
        assert not plain or len(set(paths)) < 4, "it was refused for no reason"
        assert snapshot() == before
        return
    assert givdist.load_model(f"{root}/{output}").components_.shape == (1, 3)
    gc.collect()
    after = snapshot()
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert all(within(name, output) and not within(name, source) for name in changed)


def with_hard_cases(test):
    cases = [
        ("r1", "r[1]", "r*", "r 1"),
        ("r1", "r*", "r*", "r 1"),
        ("r*/r1", "r*", "r 1", "r1"),
        ("r1.partial", "r1", "r[1]", "r%201"),
        ("r1.givdist-lock", "r1", "r*", "r 1"),
        ("r1", "r*", "r 1", "r*/r1"),
    ]
    return functools.reduce(
        lambda test, paths: example(paths=paths, replace=True)(test), cases, test
    )


@with_hard_cases
@given(paths=arrangements(), replace=st.booleans())
def test_on_disk(tmp_path, stores, paths, replace):
    check(f"{tmp_path}/{uuid.uuid4().hex}", stores, paths, replace)


@settings(max_examples=4)
@with_hard_cases
@given(paths=arrangements(), replace=st.booleans())
def test_on_s3(s3, stores, paths, replace):
    check(f"s3://lab/{uuid.uuid4().hex}", stores, paths, replace)
