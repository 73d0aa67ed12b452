"""Programs that some tests need, and that `make test` does not install."""

import os
import shutil

import pytest


def missing(what, install):
    """Skip the test, saying how to install what it needs. In CI nothing may be missing."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}: {install}")


def require(program, install):
    return shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin") or missing(program, install)
