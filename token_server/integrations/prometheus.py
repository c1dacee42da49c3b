"""A limiter's metrics, for the program's own `prometheus_client` registry."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.registry import Collector

from token_server.limiter import Limiter
from token_server.node.metrics import families


class LimiterCollector(Collector):
    """`REGISTRY.register(LimiterCollector(limiter))`. Give one collector all of a process's limiters."""

    def __init__(self, *limiters: Limiter) -> None:
        namespaces = [limiter.namespace for limiter in limiters]
        if len(set(namespaces)) < len(namespaces):
            raise ValueError("two limiters have one namespace, so their metrics could not be told apart")
        self._limiters = limiters

    def collect(self) -> Iterator[Metric]:
        metrics: dict[str, Metric] = {}
        for limiter in self._limiters:
            for name, kind, text, points in families(limiter.passage.node):
                metric = metrics.setdefault(name, Metric(name, text, kind))
                for suffix, labels, value in points:
                    metric.add_sample(name + suffix, dict(labels), value)
        return iter(metrics.values())
