import os
import sys

import pytest

from tests.releases.cluster import MixedCluster
from tests.releases.installing import ROOT, Release
from tests.releases.releases import RELEASES


def installed(number, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent  # Each worker's folder is inside one that belongs to the whole run.
    release = Release(RELEASES[number], folder / f"release-{number}")
    release.install_once()
    return release


@pytest.fixture(scope="session", params=RELEASES, ids="release{}".format)
def release(request, tmp_path_factory, slow):
    return installed(request.param, tmp_path_factory)


@pytest.fixture(scope="session", params=[*RELEASES, "_next"], ids="release{}".format)
def source(request, tmp_path_factory, slow):
    """Each release's files, and today's, so that the gate is always ready to take those too."""
    return installed(request.param, tmp_path_factory).source if request.param in RELEASES else ROOT


@pytest.fixture
def python(request, tmp_path_factory, slow):
    """The interpreter of the release that the test names, or for "_next" that of today's code."""
    if request.param == "_next":
        return sys.executable
    return installed(request.param, tmp_path_factory).python


@pytest.fixture
def cluster(release, postgres, tmp_path):
    with MixedCluster(release, postgres, tmp_path) as cluster:
        yield cluster
        # A node retries a statement that the database refuses, so only its log may show it.
        # The loss of `fragile`, a job with recover=False, is the one error that a test asks for.
        errors = [line for line in cluster.logs().splitlines() if line.startswith("ERROR")]
        assert all("fragile" in line for line in errors), cluster.logs()
