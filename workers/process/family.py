"""A supervisor's children as one target: their probes and metrics, gathered when asked for."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from workers.process.scrape import Scrape

_PROBE_SECONDS, _SCRAPE_SECONDS = 0.8, 3.0


class _ProbeAnswer(NamedTuple):
    status: int | None  # None if there was no answer
    text: str


class Family:
    def __init__(self) -> None:
        self.ports: dict[str, int] = {}
        """Each child's --metrics-port, by its name."""

    def hang(self) -> str | None:
        """A child that does not answer is being started, or started again, which is no hang."""
        answers = self._ask("/healthz", _PROBE_SECONDS)
        return _faults({name: answer for name, answer in answers.items() if answer.status})

    def awaited(self) -> str | None:
        return _faults(self._ask("/readyz", _PROBE_SECONDS))

    def export(self, scrape: "Scrape") -> None:
        from prometheus_client.parser import text_string_to_metric_families

        for name, answer in self._ask("/metrics", _SCRAPE_SECONDS).items():
            if answer.status == HTTPStatus.OK:
                scrape.include(text_string_to_metric_families(answer.text), process=name)

    def _ask(self, path: str, seconds: float) -> dict[str, _ProbeAnswer]:
        ports = dict(self.ports)
        with ThreadPoolExecutor(len(ports) or 1) as pool:
            answers = pool.map(lambda port: _get(port, path, seconds), ports.values())
            return dict(zip(ports, answers, strict=True))


def _get(port: int, path: str, seconds: float) -> _ProbeAnswer:
    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=seconds)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return _ProbeAnswer(response.status, response.read().decode())
    except (OSError, HTTPException):
        return _ProbeAnswer(None, "no answer")


def _faults(answers: dict[str, _ProbeAnswer]) -> str | None:
    failing = {name: text for name, (status, text) in answers.items() if status != HTTPStatus.OK}
    return "; ".join(f"{name}: {text.strip()}" for name, text in failing.items()) or None
