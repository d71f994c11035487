"""A gateway without a token, called as pages of other sites would call it."""

import pytest
from starlette.responses import Response
from starlette.testclient import TestClient

from workers.gateway.access import RefuseOtherSites

FORM = {"model": "scale", "x": "[1, 2, 3, 4]"}


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("LOCALHOST.", 200),
        ("fleet.localhost", 200),
        ("[::1]:8000", 200),
        ("rebound.example:8000", 403),
        ("localhost.rebound.example", 403),
        ("127.0.0.1.rebound.example", 403),
        ("notlocalhost", 403),
        ("gateway.tablut.svc", 403),
        ("[", 403),
    ],
)
def test_only_its_own_names_are_answered_but_probes_always(gateway, host, status):
    headers = {"Host": host}
    for path in ("/", "/dashboard/fleet", "/docs"):
        assert gateway.get(path, headers=headers).status_code == status
    assert gateway.post("/predict", data=FORM, headers=headers).status_code == status
    assert gateway.get("/v2/health/ready", headers=headers).ok


@pytest.mark.parametrize(
    ("origin", "site", "status"),
    [
        ("OWN", None, 200),
        ("OWN", "same-origin", 200),
        ("https://proxy.example", "same-origin", 200),
        ("https://stranger.example", None, 403),
        ("https://stranger.example", "cross-site", 403),
        ("http://127.0.0.1:1", "same-site", 403),
        ("http://127.0.0.1:1", None, 403),
        ("null", None, 403),
        (None, "cross-site", 403),
    ],
)
def test_only_its_own_pages_may_post(gateway, origin, site, status):
    headers = {"Origin": gateway.url if origin == "OWN" else origin, "Sec-Fetch-Site": site}
    assert gateway.post("/predict", data=FORM, headers=headers).status_code == status
    assert gateway.get("/docs", headers=headers).ok  # a link from another site


def test_the_operator_names_other_hosts_and_sites(start_gateway, serve):
    serve()
    site = "https://games.example"
    gateway = start_gateway(
        "--allowed-hosts", "a.example, Fleet.example", "--allowed-origins", site
    )
    headers = {"Host": "fleet.example:443", "Origin": site, "Sec-Fetch-Site": "cross-site"}
    assert gateway.post("/predict", data=FORM, headers=headers).ok
    for name, cure in (("Host", "--allowed-hosts"), ("Origin", "--allowed-origins")):
        refusal = gateway.post("/predict", data=FORM, headers=headers | {name: "b.example"}).json()
        assert (refusal["code"], cure in refusal["error"]) == ("forbidden", True)


@pytest.mark.parametrize(
    ("host", "allowed", "status"),
    [
        ("10.1.2.3:8000", (), 200),
        ("gateway:8000", (), 200),
        ("gateway.tablut.svc:8000", (), 200),
        ("gateway.tablut.svc.cluster.local", (), 200),
        ("svc.rebound.example", (), 403),
        ("rebound.example", (), 403),
        ("rebound.example", ("*",), 200),
    ],
)
def test_on_a_network_the_names_of_services_are_its_own(host, allowed, status):
    app = RefuseOtherSites(Response(), allowed, True, (), ())
    assert TestClient(app).get("/", headers={"Host": host}).status_code == status
