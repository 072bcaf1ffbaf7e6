"""Fixtures for the system tests. A test that makes namespaces or taps has @pytest.mark.root."""

import os
import tempfile
from pathlib import Path

import pytest

from harness import BUILD, Lab, run
from harness.guest import LINUX_PEER
from harness.sanitizers import Reports

SANITIZER_REPORTS = pytest.StashKey[Reports]()


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab():
    """For the guests and daemons that a file's tests share. Busy programs must not outlive their file."""
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def staged(module_lab):
    """The build, installed under this DESTDIR."""
    folder = module_lab.path("staged")
    run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", folder]).check()
    return folder


@pytest.fixture(scope="session")
def linux_peer():
    """Whatever makes a Guest asks for this first."""
    if not LINUX_PEER.is_dir():
        pytest.skip(f"no {LINUX_PEER}")
    skip_unless_root()
    run([LINUX_PEER / "build"], timeout=900).check()


def skip_unless_root():
    if os.geteuid() != 0:
        pytest.skip("needs root, for network namespaces and taps")


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory(prefix="ipath.reports.")
    config.add_cleanup(folder.cleanup)
    config.stash[SANITIZER_REPORTS] = Reports(Path(folder.name))


def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        skip_unless_root()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    # Leaks are found as programs end, which is mostly in the teardown.
    if report.when == "teardown" and (found := item.config.stash[SANITIZER_REPORTS].take()):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr or ''}\n{found}"
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    if report.failed:
        report.sections += [(f"processes in {lab.folder}", lab.logs()) for lab in Lab.open_labs]
