"""Follows the Dockerfile without a container engine, in a folder that stands for the root."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
DOCKERFILE = REPOSITORY / "deploy" / "Dockerfile"
BASE_PATH = f"{Path(sys.executable).parent}:{os.defpath}"


@dataclass
class Image:
    """With no arguments, the tests' own Python environment in place of the image's."""

    entrypoint: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=lambda: {"PATH": BASE_PATH})
    prefix: Path | None = None


def instructions():
    text = re.sub(r"(?m)^#.*|\\\n", "", DOCKERFILE.read_text())
    return [line.split(maxsplit=1) for line in text.splitlines() if line.strip()]


def build(root):
    image = Image(prefix=root / "opt" / "givdist")
    # The rest of the environment may say where pip finds its packages.
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "NUMBA", "DASK"))
    }
    for instruction, text in instructions():
        text = re.sub(r"/opt/givdist|/source", lambda path: f"{root}{path[0]}", text)
        if instruction == "WORKDIR":
            workdir = Path(text)
            workdir.mkdir(exist_ok=True)
        elif instruction == "COPY" and not text.startswith("--from"):
            *sources, target = text.split()
            for source in sources:
                _copy_from_context(source, workdir / target)
        elif instruction == "RUN":
            subprocess.run(text, shell=True, check=True, cwd=workdir, env=inherited | image.env)
        elif instruction == "ENV":
            pairs = text.replace("$PATH", image.env["PATH"]).split()
            image.env |= dict(pair.split("=", 1) for pair in pairs)
        elif instruction == "ENTRYPOINT":
            image.entrypoint = json.loads(text)
    shutil.rmtree(root / "source")  # the last stage does not have it
    return image


def _copy_from_context(source, target):
    assert f"!{source}" in (REPOSITORY / ".dockerignore").read_text().splitlines()
    if (REPOSITORY / source).is_dir():
        shutil.copytree(REPOSITORY / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(REPOSITORY / source, target)
