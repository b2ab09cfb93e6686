"""A streamed pass from a real S3 server that is made as slow to answer as a distant one."""

import asyncio
import multiprocessing
import os
from contextlib import contextmanager
from unittest import mock

import numpy as np

import givdist
from benchmarks import stores
from benchmarks.timing import local_cluster, side_by_side
from tests.servers import free_port, is_listening, minio, wait_until

DELAY_SECONDS = 0.03


async def _forward(reader, writer, delay):
    """Each piece leaves `delay` after it came, so the rate is not cut."""
    loop = asyncio.get_running_loop()
    while piece := await reader.read(2**20):
        if delay:
            loop.call_later(delay, writer.write, piece)
        else:
            writer.write(piece)
            await writer.drain()
    loop.call_later(delay, writer.close)


def _serve(port, target):
    async def relay(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", target, limit=2**20)
        both = _forward(from_client, to_server, DELAY_SECONDS), _forward(from_server, to_client, 0)
        await asyncio.gather(*both, return_exceptions=True)

    async def serve():
        await (await asyncio.start_server(relay, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())


@contextmanager
def distant_s3(folder):
    """Makes the bucket `lab` reachable, through the delay, from this process and its children."""
    with minio(folder) as env:
        port, target = free_port(), int(env["AWS_ENDPOINT_URL"].rpartition(":")[2])
        proxy = multiprocessing.get_context("spawn").Process(target=_serve, args=(port, target))
        proxy.start()
        try:
            wait_until(lambda: is_listening(port))
            with mock.patch.dict(os.environ, env, AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}"):
                yield
        finally:
            proxy.kill()
            proxy.join()


def table(run, only):
    """One worker, which leaves the other core to the server and the proxy."""
    data = stores.PlantedChunks(run.rows(100_000), run.pick(1000, 40), 12, run.seed).data()
    places = ("s3://lab/far.zarr", run.folder / "near.zarr")

    def seconds_per_pass(place):
        model = givdist.IntervalNMF(12, max_iter=run.pick(4, 2), tol=0).fit(place)
        return float(np.median(np.diff(model.history_["seconds"])))

    with distant_s3(run.folder / "s3"):
        for place in places:
            givdist.write_store(data, place)
        with local_cluster(1, "1GiB"):
            row = side_by_side(
                run,
                lambda: seconds_per_pass(places[0]),
                lambda: seconds_per_pass(places[1]),
                at_most=1,
                warm=lambda: None,
            )
    work = (
        "a streamed pass from S3 with 30 ms of delay, planted(100000, 1000, 12), one 1 GiB worker"
    )
    yield {"work": work, "against": "the same from a local disk"} | row | {"target": ""}
