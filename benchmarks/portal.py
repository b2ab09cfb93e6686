"""A made-up export of the Water Quality Portal, of any size."""

import numpy as np
import pyarrow as pa
import pyarrow.csv

from givdist.parsing.portal import HEADERS

ANALYTES = 40
BATCH = 100_000


def write_export(path, records, samples, seed):
    """A fifth are non-detects, a third are in µg/L, and one sample in a hundred is a blank."""
    rng = np.random.default_rng(seed)
    schema = pa.schema([(older, pa.string()) for older, _ in HEADERS.values()])
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for first in range(0, records, BATCH):
            count = min(BATCH, records - first)
            sample = (first + np.arange(count)) * samples // records
            micro, undetected = rng.random(count) < 1 / 3, rng.random(count) < 0.2
            unit, size = np.where(micro, "ug/l", "mg/L"), np.where(micro, 1000, 1)
            value = (size * (0.05 + rng.lognormal(size=count))).round(3).astype(str)
            parts = {
                "sample": np.char.add("nwis.01.", sample.astype(str)),
                "characteristic": np.char.add(
                    "Metal ", rng.integers(ANALYTES, size=count).astype(str)
                ),
                "value": np.where(undetected, "", value),
                "unit": np.where(undetected, "", unit),
                "fraction": rng.choice(["Dissolved", "Total"], count),
                "medium": "Water",
                "activity": np.where(
                    sample % 100, "Sample-Routine", "Quality Control Sample-Lab Blank"
                ),
                "status": "Accepted",
                "condition": np.where(undetected, "Not Detected", ""),
                "limit": (0.05 * size).astype(str),
                "limit_unit": unit,
                "site": np.char.add("USGS-", (sample % 997).astype(str)),
                "date": (np.datetime64("2000-01-01") + sample % 9000).astype(str),
            }
            columns = [np.broadcast_to(parts.get(part, ""), count).tolist() for part in HEADERS]
            writer.write_table(pa.table(columns, schema=schema))
    return path
