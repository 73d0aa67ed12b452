import json
import os
import shlex
import sys
from dataclasses import dataclass

import pytest

from treadle._cli.main import run


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def id(self):
        assert self.code == 0, self.err
        assert len(self.out) == 37
        return self.out.strip()

    @property
    def error(self):
        """The one line of a command that failed."""
        assert self.code != 0
        assert self.err.startswith("Error: ")
        assert self.err.count("\n") == 1
        return self.err.removeprefix("Error: ").strip()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Work in an empty folder, and undo what a command does to this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    environment = dict(os.environ)
    yield tmp_path
    os.environ.clear()
    os.environ.update(environment)
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(getattr(module, "__dict__", {}).get("__spec__")):
            del sys.modules[name]


@pytest.fixture
def treadle(folder, place, capsys):
    """Run a command line in this process, on the test's store."""
    os.environ.update(place.env)

    def treadle(line):
        capsys.readouterr()
        code = run(shlex.split(line))
        return Ran(code, *capsys.readouterr())

    return treadle
