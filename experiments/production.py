"""`dynfew serve` under load, and what a job and a cluster add to the cost of a photo.

usage: python -m experiments.production [serve] [jobs]
"""

import http.client
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from dynfew.base.storage import Json
from dynfew.settings import DEFAULT_BACKBONE
from experiments import common
from experiments.speed import small_gallery

_CLIENTS, _PHOTOS, _REQUESTS = 4, 168, 5000


def _rate(count: int, work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def _statuses(address: str, bodies: list[bytes]) -> list[int]:
    def client(own: list[bytes]) -> list[int]:
        link, found = http.client.HTTPConnection(address.strip().removeprefix("http://")), []
        for body in own:
            link.request("POST", "/v1/models/dynfew:predict", body)
            found.append((reply := link.getresponse()).status)
            reply.read()
        return found

    with ThreadPoolExecutor(_CLIENTS) as pool:
        return [
            x
            for some in pool.map(client, (bodies[n::_CLIENTS] for n in range(_CLIENTS)))
            for x in some
        ]


def serve() -> Json:
    """The long run is on DINOv2, which takes the same path in a third of the time."""
    found: Json = {}
    for backbone in (DEFAULT_BACKBONE, "dinov2_small"):
        with tempfile.TemporaryDirectory() as folder:
            gallery, _, queries = small_gallery(folder, backbone)
            files = sorted(queries.glob("*/*")) * (_PHOTOS // 28)
            bodies, start = [file.read_bytes() for file in files], time.perf_counter()
            command = [
                sys.executable,
                "-m",
                "dynfew",
                "serve",
                f"--gallery={gallery.path}",
                "--port=0",
            ]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            ) as server:
                assert server.stdout is not None
                address, memory = server.stdout.readline(), psutil.Process(server.pid).memory_info
                if backbone == DEFAULT_BACKBONE:
                    found["ready"] = time.perf_counter() - start
                    found["served"] = _rate(_PHOTOS, lambda: _statuses(address, bodies))  # noqa: B023
                    found["predicted"] = _rate(_PHOTOS, lambda: gallery.predict(files))  # noqa: B023
                else:
                    statuses, found["megabytes"] = list[int](), {}
                    for total in (_REQUESTS // 10, _REQUESTS):
                        statuses += _statuses(address, (bodies * 30)[: total - len(statuses)])
                        found["megabytes"][total] = memory().rss / 1e6
                    with ThreadPoolExecutor(1) as pool:
                        meanwhile = pool.submit(_statuses, address, bodies * 8)
                        for file in files[:20]:
                            gallery.enroll(file, file.parent.name)
                            time.sleep(0.7)
                        assert not meanwhile.done()
                        statuses += meanwhile.result()
                    found["after_enrolments"] = memory().rss / 1e6
                    found["errors"] = sum(status != 200 for status in statuses)
                server.terminate()
    return found


def jobs() -> Json:
    """The cluster is two nodes of one core on this machine. The first job is not counted."""
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory() as folder:
        gallery, _, queries = small_gallery(folder, DEFAULT_BACKBONE)
        files, output = sorted(queries.glob("*/*")), Path(folder, "out.csv")
        links = [Path(folder, f"{number}.jpg") for number in range(1152)]
        for number, link in enumerate(links):
            link.symlink_to(files[number % len(files)])

        def seconds(count: int, cluster: str | None = None) -> float:
            return 1 / _rate(
                1, lambda: gallery.predict(links[:count], output=output, cluster=cluster)
            )

        alone = seconds(384) / 384
        node: Json = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
        cluster: Any = Cluster(True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            _, few, many = (seconds(count, cluster.address) for count in (128, 128, 1152))
        finally:
            cluster.shutdown()
    each = (many - few) / 1024
    return {"alone": alone, "cluster": each, "start": few - 128 * each}


if __name__ == "__main__":
    common.main({"serve": serve, "jobs": jobs})
