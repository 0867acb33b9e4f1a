"""What /metrics reports, for Prometheus."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Meters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "onmtlite_requests",
            "Requests; 499 is a client that left.",
            ["route", "status"],
            registry=registry,
        )
        self.seconds = Histogram("onmtlite_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.queue = Gauge("onmtlite_queue_depth", "POST requests being served.", registry=registry)
        self.batch_lines = Histogram(
            "onmtlite_batch_lines",
            "Inputs that a worker took at once.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self.models_loaded = Gauge("onmtlite_models_loaded", "Models in memory.", registry=registry)
