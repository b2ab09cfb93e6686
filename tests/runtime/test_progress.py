import os
import sys

from jupyter_client.manager import start_new_kernel

FIT = """
import numpy as np
import givdist.runtime.progress

givdist.runtime.progress.NOTEBOOK_SECONDS = 0
table = np.random.default_rng(0).random((20, 4))
givdist.IntervalNMF(1).fit(table)
givdist.PCAImputer().fit(table).summary()
"""


def test_a_notebook_shows_progress_and_then_the_summary():
    manager, client = start_new_kernel(env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    shown = []
    try:
        client.execute_interactive(FIT, timeout=300, output_hook=shown.append)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    texts = [
        (m["msg_type"], m["content"]["data"]["text/plain"]) for m in shown if "data" in m["content"]
    ]
    first, *_, cleared, (kind, summary) = texts
    assert first[0] == "display_data"
    assert first[1].endswith(" s")
    assert cleared == ("update_display_data", "")
    assert kind == "execute_result"
    assert (
        summary.splitlines()[0] == "20 rows by 4 columns: 80 exact cells, 0 intervals and 0 gaps."
    )
    assert "<d" not in summary
