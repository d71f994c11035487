"""A stand-in for the kubelet, which runs rendered containers as processes of this machine.

A container gets its own command and environment and nothing else. bubblewrap runs it as process 1,
under its pod's user id, with no capabilities, and on a read-only root that holds this machine's
programs in place of the image's. Each volume is a private folder, mounted where the manifest says.

Only addresses are changed, by `Node.localize`: 0.0.0.0 becomes 127.0.0.1, each containerPort a
free port, and each Service's HOST:PORT the loopback address of the pod that it selects.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import psutil
import requests

from tests.k8s import image
from tests.k8s.rendering import ROOT
from tests.support.needs import need, need_that
from tests.support.processes import Process
from tests.support.servers import free_port
from tests.support.waiting import wait_until

http = requests.Session()
http.trust_env = False  # no proxy stands between a test and its own servers


def eventually(condition, what):
    """Asked only a few times a second, since each asking takes a core from the pods."""
    return wait_until(lambda: condition() or time.sleep(0.25), 240, what)


def sandbox(user, mounts):
    """The start of a command. `mounts`: bubblewrap's options for the volumes."""
    command = [need("bwrap"), "--unshare-user", "--uid", user, "--gid", user, "--cap-drop", "ALL"]
    command += ["--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev", *mounts]
    system = ("/usr", "/bin", "/lib", "/lib64", "/etc", "/sys", _redis_programs().parent)
    for path in (*system, sys.base_prefix, sys.prefix, ROOT):
        command += ["--ro-bind-try", path, path]
    return [*map(str, command), "--remount-ro", "/"]


def _redis_programs():
    return Path(need("redis-cli")).resolve().parent


class Node:
    def __init__(self, manifests, folder):
        trial = subprocess.run([*sandbox(image.USER, []), sys.executable, "-V"])
        need_that(trial.returncode == 0, "user namespaces")
        self.manifests, self.folder, self.pods = manifests, folder, []
        self.path = f"{Path(sys.executable).parent}:{_redis_programs()}:{os.defpath}"
        self.kernels = self.volume("kernels")

    @cached_property  # so that a free port is used soon after it is found
    def ports(self):
        return {
            (name, port["containerPort"]): free_port()
            for name in self.manifests.workloads
            for port in self.manifests.container(name)["ports"]
        }

    @cached_property
    def services(self):
        addresses = {}
        for name, service in self.manifests.all("Service").items():
            [target] = self.manifests.selected(service["spec"]["selector"])
            for port in service["spec"]["ports"]:
                local = f"127.0.0.1:{self.port(target, port['targetPort'])}"
                for host in (name, f"{name}.{self.manifests.namespace}.svc"):
                    addresses[f"{host}:{port['port']}"] = local
        return addresses

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.kill()
            print(f"--- {pod.name}\n{pod.log[-3000:]}")  # pytest shows it if the test failed

    def port(self, workload, name):
        return self.ports[workload, self.manifests.port(workload, name)]

    def localize(self, workload, text):
        changes = {"0.0.0.0": "127.0.0.1", **self.services}
        changes |= {str(old): str(new) for (at, old), new in self.ports.items() if at == workload}
        pattern = "|".join(map(re.escape, changes))
        return re.sub(rf"\b({pattern})\b", lambda found: changes[found[0]], text)

    def volume(self, name):
        (self.folder / name).mkdir(exist_ok=True)
        return self.folder / name

    def compile_kernels(self):
        """Run the Dockerfile's step for that."""
        mounts = ["--bind", self.kernels, image.KERNELS, "--tmpfs", "/tmp"]
        command = [*sandbox(image.USER, mounts), "sh", "-c", image.COMPILE]
        subprocess.run(command, env={**image.ENVIRONMENT, "PATH": self.path}, check=True)

    def start(self, name):
        self.pods.append(Pod(self, name))
        return self.pods[-1]


class Pod(Process):
    def __init__(self, node, name):
        self.node, self.name = node, name
        self.container = container = node.manifests.container(name)
        self.id = f"{name}-{len(node.pods)}"
        ours = container["image"].startswith("plyfleet")
        variables = (image.ENVIRONMENT if ours else {}) | node.manifests.environment(name)
        self.environment = {key: node.localize(name, value) for key, value in variables.items()}
        self.environment["PATH"] = node.path

        mounts = ["--ro-bind", node.kernels, image.KERNELS]
        for mount in container["volumeMounts"]:
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            mounts += [how, self.volume(mount["name"]), mount["mountPath"]]
        user = node.manifests.pod(name)["securityContext"]["runAsUser"]
        self.sandbox = [*sandbox(user, mounts), "--chdir", image.WORKDIR if ours else "/"]

        words = container.get("command", image.ENTRYPOINT) + container.get("args", [])
        words = [node.localize(name, word) for word in words]
        self._check_that_it_stays_private(" ".join([*words, *self.environment.values()]))
        command = [*self.sandbox, "--as-pid-1", *words]
        super().__init__(command, node.folder / f"{self.id}.log", env=self.environment)

    def _check_that_it_stays_private(self, said):
        """A manifest that left an address to a default would use this machine's real one."""
        own_ports = [self.node.port(self.name, port["name"]) for port in self.container["ports"]]
        assert all(str(word) in said for word in ("127.0.0.1", *own_ports)), said
        if self.name != "redis":
            url = self.environment["PLYFLEET_REDIS"]
            assert url.removeprefix("redis://") in self.node.services.values(), url

    def volume(self, name):
        """An emptyDir is this pod's alone, and a claim outlives it."""
        volumes = {
            each["name"]: each for each in self.node.manifests.pod(self.name).get("volumes", ())
        }
        if name not in volumes:  # a StatefulSet's claim
            return self.node.volume(f"{name}-{self.name}-0")
        claim = volumes[name].get("persistentVolumeClaim")
        return self.node.volume(claim["claimName"] if claim else f"{self.id}-{name}")

    def exec(self, *words):
        """As `kubectl exec`."""
        command = [*self.sandbox, *(self.node.localize(self.name, word) for word in words)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def get(self, path, port="metrics"):
        return http.get(f"http://127.0.0.1:{self.node.port(self.name, port)}{path}", timeout=30)

    def passes(self, probe):
        assert self.alive, f"{self.name} has ended:\n{self.log}"
        with suppress(OSError):
            match self.container[probe]:
                case {"httpGet": {"path": path, "port": port}}:
                    return self.get(path, port).ok
                case {"tcpSocket": {"port": port}}:
                    socket.create_connection(("127.0.0.1", self.node.port(self.name, port))).close()
                    return True
                case {"exec": {"command": command}}:
                    return self.exec(*command).returncode == 0
        return False

    def wait_until_ready(self):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            if probe in self.container:
                eventually(partial(self.passes, probe), f"{self.name}'s {probe}")
        return self

    def delete(self):
        """SIGTERM to its process 1, and the exit status within the grace period."""
        [first] = psutil.Process(self.pid).children()
        first.send_signal(signal.SIGTERM)
        return self.wait(self.node.manifests.pod(self.name)["terminationGracePeriodSeconds"])
