"""A real kube-apiserver and its etcd, on loopback. No controller runs, so no pod is ever made."""

import json
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.needs import need
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.waiting import wait_until


class Kubectl:
    """It knows only the test's own server: no file or variable of the user's reaches it."""

    def __init__(self, folder, port, token):
        self._environment = {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self._command = [
            need("kubectl"),
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder}/apiserver.crt",
            f"--token={token}",
            "--warnings-as-errors",
        ]

    def attempt(self, *words, input=None):
        command = [*self._command, *map(str, words)]
        options = {"env": self._environment, "capture_output": True, "text": True}
        return subprocess.run(command, input=input, timeout=120, **options)

    def __call__(self, *words, input=None):
        result = self.attempt(*words, input=input)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def define(self, definition):
        name = self("create", "-f", "-", "-o", "name", input=definition).strip()
        wait_until(
            lambda: self.attempt("get", name.partition("/")[2], "-o", "name").returncode == 0
        )


def open_definition(group, kind):
    """A CustomResourceDefinition that accepts any fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps({**head, "metadata": {"name": f"{plural}.{group}"}, "spec": spec})


@contextmanager
def api_server(folder):
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port, token, key = free_port(), secrets.token_hex(16), folder / "accounts.key"
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    subprocess.run(
        [need("openssl"), "genrsa", "-out", key, "2048"], check=True, capture_output=True
    )
    etcd = [
        need("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    server = [
        need("kube-apiserver"),
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--disable-admission-plugins=ServiceAccount",  # it would wait for a controller
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--service-account-issuer=test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    kubectl = Kubectl(folder, port, token)
    with ExitStack() as stack:
        stack.callback(Process(etcd, folder / "etcd.log", env={}).kill)
        stack.callback((process := Process(server, folder / "apiserver.log", env={})).kill)
        process.wait_for("Serving securely")
        wait_until(lambda: kubectl.attempt("get", "--raw", "/readyz").returncode == 0, 120)
        yield kubectl
