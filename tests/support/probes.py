"""A role's --metrics-port, as a kubelet and Prometheus see it."""

from contextlib import closing
from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import free_port
from tests.support.waiting import wait_until


class Probes:
    def __init__(self):
        self.port = free_port()
        self.flags = ("--metrics-port", self.port)

    def get(self, path):
        """(status, text), or (None, "") if nothing listens."""
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
        except ConnectionError:
            return None, ""

    def wait_for(self, path, status=200, saying=""):
        def answered():
            found, text = self.get(path)
            return found == status and saying in text

        wait_until(answered, timeout=240, what=f"{status} {saying!r} from {path}")

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def value(self, name, **labels):
        """Of the one sample of plyfleet_NAME that has these labels; None if there is none."""
        named = [sample for sample in self.samples() if sample.name == f"plyfleet_{name}"]
        [value] = [s.value for s in named if s.labels.items() >= labels.items()] or [None]
        return value
