"""The metrics of one scrape, written afresh from the roles' plain counters."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.utils import floatToGoString

from broker.registry.stats import Counts

_PREFIX = "plyfleet_"


class Scrape:
    """A collector for prometheus-client. Names are given without the prefix, or `_total`."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def gauge(self, name: str, help: str, value: float, /, **labels: str) -> None:
        _add(self._family(_PREFIX + name, help, "gauge"), "", value, labels)

    def counter(self, name: str, help: str, value: float, /, **labels: str) -> None:
        _add(self._family(_PREFIX + name, help, "counter"), "_total", value, labels)

    def histogram(
        self,
        name: str,
        help: str,
        counted: Counts,
        bounds: Sequence[float],
        every: int = 1,
        /,
        **labels: str,
    ) -> None:
        """every: 2 shows every second bound."""
        family = self._family(_PREFIX + name, help, "histogram")
        *totals, count = accumulate(counted.counts)
        for bound, total in zip(bounds[::every], totals[::every], strict=True):
            _add(family, "_bucket", total, {**labels, "le": floatToGoString(bound)})  # type: ignore[no-untyped-call]
        _add(family, "_bucket", count, {**labels, "le": "+Inf"})
        _add(family, "_count", count, labels)
        _add(family, "_sum", counted.sum, labels)

    def include(self, families: Iterable[Metric], **labels: str) -> None:
        """Another collector's metrics, with more labels."""
        for theirs in families:
            ours = self._family(theirs.name, theirs.documentation, theirs.type)
            for sample in theirs.samples:
                ours.add_sample(sample.name, {**sample.labels, **labels}, sample.value)

    def _family(self, name: str, help: str, kind: str) -> Metric:
        if name not in self._families:
            self._families[name] = Metric(name, help, kind)
        return self._families[name]


def _add(family: Metric, suffix: str, value: float, labels: Mapping[str, str]) -> None:
    # One label that UTF-8 cannot encode would cost the whole scrape.
    sound = {name: text.encode(errors="replace").decode() for name, text in labels.items()}
    family.add_sample(family.name + suffix, sound, float(value))
