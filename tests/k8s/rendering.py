"""The manifests as an operator gets them: a copy of k8s/, edited and built by kubectl."""

import re
import shutil
import subprocess
from base64 import b64decode
from pathlib import Path

import yaml

from tests.support.needs import need

ROOT = Path(__file__).parents[2]
OVERLAYS = sorted(path.name for path in (ROOT / "k8s/overlays").iterdir())
PASSWORD = "p/a?s#s@w:o%41rd $HOME 'x\" [é]\\"
TOKEN = "a-token-for-tests"


class Overlay:
    def __init__(self, folder, name, components=()):
        shutil.copytree(ROOT / "k8s", folder / "k8s", ignore=shutil.ignore_patterns("secrets.env"))
        self.path = folder / "k8s/overlays" / name
        self.write_secrets(PASSWORD)
        for component in components:
            line = f"- ../../components/{component}\n"
            if f"  {line}" not in (self.path / "kustomization.yaml").read_text():
                self.edit(f"# {line}", line)

    def write_secrets(self, password):
        (self.path / "secrets.env").write_text(f"redis-password={password}\ntoken={TOKEN}\n")

    def edit(self, old, new, file="kustomization.yaml"):
        text = (self.path / file).read_text()
        assert old in text, f"{file} has no {old!r}"
        (self.path / file).write_text(text.replace(old, new))

    def set(self, **variables):
        """Add to the ConfigMap's literals, or replace those that are there."""
        for name, value in variables.items():
            text = (self.path / "kustomization.yaml").read_text()
            text = re.sub(f" +- {name}=.*\n", "", text)
            text = text.replace("literals:\n", f"literals:\n      - {name}={value}\n")
            (self.path / "kustomization.yaml").write_text(text)

    def add_the_documented_model(self):
        """Apply the diffs under "Adding a model" in the manual."""
        page = (ROOT / "docs/kubernetes.md").read_text()
        diffs = re.findall(r"```diff\n# (\S+)\n(.*?)```", page, re.DOTALL)
        assert diffs
        for file, diff in diffs:
            lines = diff.splitlines(keepends=True)
            old, new = ("".join(x[1:] for x in lines if x[0] != gone) for gone in "+-")
            self.edit(old, new, file)

    def build(self):
        return subprocess.run(
            [need("kubectl"), "kustomize", self.path], capture_output=True, text=True
        )

    def render(self):
        built = self.build()
        assert (built.returncode, built.stderr) == (0, "")
        return Manifests(built.stdout)


class Manifests:
    def __init__(self, text):
        self.objects = list(yaml.safe_load_all(text))
        self.namespace = self.one("Namespace")["metadata"]["name"]
        self.workloads = self.all("Deployment") | self.all("StatefulSet")

    def all(self, kind):
        return {each["metadata"]["name"]: each for each in self.objects if each["kind"] == kind}

    def one(self, kind):
        [only] = self.all(kind).values()
        return only

    def pod(self, name):
        return self.workloads[name]["spec"]["template"]["spec"]

    def container(self, name):
        [only] = self.pod(name)["containers"]
        return only

    def selected(self, labels):
        """The names of the workloads whose pods have these labels."""
        return {
            name
            for name, workload in self.workloads.items()
            if labels.items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        }

    def port(self, workload, name):
        [port] = [port for port in self.container(workload)["ports"] if port["name"] == name]
        return port["containerPort"]

    def secret(self, reference):
        return b64decode(self.all("Secret")[reference["name"]]["data"][reference["key"]]).decode()

    def environment(self, name):
        container, variables = self.container(name), {}
        for source in container.get("envFrom", ()):
            variables |= self.all("ConfigMap")[source["configMapRef"]["name"]]["data"]
        for entry in container.get("env", ()):
            match entry:
                case {"value": value}:
                    variables[entry["name"]] = value
                case {"valueFrom": {"secretKeyRef": reference}}:
                    variables[entry["name"]] = self.secret(reference)
        return variables

    def keda_login(self, trigger):
        """The parameters that KEDA gathers for a trigger."""
        spec = self.all("TriggerAuthentication")[trigger["authenticationRef"]["name"]]["spec"]
        maps = self.all("ConfigMap")
        return {each["parameter"]: self.secret(each) for each in spec["secretTargetRef"]} | {
            each["parameter"]: maps[each["name"]]["data"][each["key"]]
            for each in spec["configMapTargetRef"]
        }
