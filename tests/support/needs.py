"""What a test may need besides Python, and the line that ends a run which lacked some of it.

Tests run with a PATH that has only the Redis server, if there is one. So a test that
uses any other program without `need` fails on its author's machine, and not first on a user's.
"""

import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

_KUBERNETES, _DATA = "the Kubernetes tools", "the reference data"
PACKAGES = {
    "redis-server": "redis-server",
    "g++": "g++ libhiredis-dev libmsgpack-cxx-dev",
    "chromium": "chromium",
    "openssl": "openssl",
    "curl": "curl",
    "git": "git",
    "make": "make",
}
"""Debian's packages for each need. The rest have a cure of their own, or none."""
_OTHER_CURES = {
    _KUBERNETES: "scripts/k8s-tools",
    _DATA: "set PLYFLEET_REFERENCE_DATA",
    "PyTorch and Gymnasium": "pip install torch gymnasium",
    "a git checkout": None,
    "perf_analyzer": "pip install 'perf-analyzer>=2.58' (it needs glibc 2.38)",
    "Linux": None,
    "glibc": None,
    "user namespaces": None,
}
_PART_OF = {
    "redis-cli": "redis-server",
    **dict.fromkeys(["kubectl", "kube-apiserver", "etcd", "promtool", "bwrap"], _KUBERNETES),
}
_OTHER_NAMES = {"redis-server": "valkey-server", "chromium": "chromium-browser"}
_TOOLS = Path(__file__).parents[2] / "build/k8s-tools/bin"
_SKIPPED = "plyfleet/skipped"

# In the environment, since xdist's workers and the tests' own children start with the short PATH.
_PATH = os.environ.setdefault("PLYFLEET_TEST_PATH", f"{_TOOLS}{os.pathsep}{os.environ['PATH']}")


def find(program):
    chosen = os.environ.get("PLYFLEET_TEST_SERVER") if program == "redis-server" else None
    names = filter(None, (chosen, program, _OTHER_NAMES.get(program)))
    return next(filter(None, (shutil.which(name, path=_PATH) for name in names)), None)


def need(program):
    """Its path, or else the test is skipped."""
    path = find(program)
    need_that(path, _PART_OF.get(program, program))
    return path


def need_that(it_is_there, what):
    reason = _reason(what)
    if not it_is_there:
        pytest.skip(reason)


def needs(it_is_there, what):
    """`need_that` as a mark."""
    return pytest.mark.skipif(not it_is_there, reason=_reason(what))


def reference_data():
    need_that(folder := os.environ.get("PLYFLEET_REFERENCE_DATA"), _DATA)
    return Path(folder)


def with_all_programs():
    """The environment for a program that runs others, as a compiler does."""
    return {**os.environ, "PATH": _PATH}


def _reason(what):
    assert what in PACKAGES or what in _OTHER_CURES, f"say in {__file__} how to install {what}"
    return f"needs {what}"


on_linux = needs(sys.platform == "linux", "Linux")


def describe(lacking):
    """lacking: how many tests were skipped for each need."""
    counts = ", ".join(f"{what} ({count})" for what, count in lacking.most_common())
    packages = " ".join(names for what, names in PACKAGES.items() if what in lacking)
    cures = [packages and f"apt install {packages}"]
    cures += [cure for what, cure in _OTHER_CURES.items() if what in lacking]
    advice = "; ".join(filter(None, cures))
    return f"Skipped {lacking.total()} tests that need {counts}." + (
        advice and f" To run them: {advice}"
    )


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")
    parser.addoption(
        "--skipped-and",
        nargs="*",
        metavar="FOLDER",
        help="only the tests that the last run skipped, and those in these folders",
    )


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    if server := find("redis-server"):
        Path(folder.name, "redis-server").symlink_to(server)
    os.environ["PATH"] = folder.name


def pytest_collection_modifyitems(config, items):
    if (folders := config.getoption("skipped_and")) is not None:
        skipped = set(config.cache.get(_SKIPPED, []))
        items[:] = [i for i in items if i.nodeid in skipped or i.nodeid.startswith((*folders,))]


def pytest_sessionfinish(session):
    if hasattr(session.config, "workerinput"):  # one of xdist's workers
        return
    skipped = _skipped(session.config)
    if cache := getattr(session.config, "cache", None):
        cache.set(_SKIPPED, [report.nodeid for report in skipped])
    if skipped and session.config.getoption("no_skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_unconfigure(config):
    """Later than pytest's own last line."""
    if not hasattr(config, "workerinput") and (skipped := _skipped(config)):
        print(describe(Counter(report.longrepr[2].partition("needs ")[2] for report in skipped)))


def _skipped(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    return reporter.stats.get("skipped", []) if reporter else []
