"""What a server counts. Each series starts at zero, or Prometheus would miss its first rise."""

import threading
from collections.abc import Collection

import prometheus_client as prometheus

from dynfew.base.storage import Arrays

_STATUSES = 200, 400, 401, 403, 404, 405, 413, 415, 500, 503
_CONFIDENCES = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99


class Metrics:
    def __init__(self) -> None:
        self._registry = own = prometheus.CollectorRegistry()
        self._known, self._lock = set[str](), threading.Lock()
        counter, histogram = prometheus.Counter, prometheus.Histogram
        self.requests = counter("dynfew_requests", "By HTTP status.", ["status"], registry=own)
        self.seconds = histogram("dynfew_predict_seconds", "Of answered requests.", registry=own)
        self._verdicts = counter("dynfew_verdicts", "Of images.", ["verdict"], registry=own)
        self._labels = counter("dynfew_labels", "Of images.", ["label"], registry=own)
        self._confidence = histogram(
            "dynfew_confidence", "Of readable images.", buckets=_CONFIDENCES, registry=own
        )
        self._version = prometheus.Gauge("dynfew_version", "Of the gallery.", registry=own)
        prometheus.ProcessCollector(registry=own)
        for status in _STATUSES:
            self.requests.labels(status)

    def count(self, answers: Arrays) -> None:
        """Those of `serving_default`. A stranger's best class says nothing, and is not counted."""
        columns = (answers[name] for name in ("verdict", "label", "confidence"))
        for verdict, label, confidence in zip(*columns, strict=True):
            self._verdicts.labels(verdict or "unreadable").inc()
            if verdict:
                self._confidence.observe(float(confidence))
            if verdict not in ("", "none"):
                self._labels.labels(label).inc()
                self._known.add(label)

    def follow(self, version: int, labels: Collection[str], verdicts: Collection[str]) -> None:
        """A class that has left the gallery leaves the metrics too."""
        with self._lock:
            self._version.set(version)
            for label in self._known.difference(labels):
                self._labels.remove(label)
            self._known = {*labels}
            for label in labels:
                self._labels.labels(label)
            for verdict in (*verdicts, "unreadable"):
                self._verdicts.labels(verdict)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)
