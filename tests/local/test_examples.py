import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]


def test_five_squares(project):
    done = project.run(sys.executable, EXAMPLES / "squares.py")
    assert done.stdout == "Results: [0, 1, 4, 9, 16]\n", done.stderr


def test_a_web_archive_becomes_a_table(project):
    done = project.run(sys.executable, EXAMPLES / "warc_to_sqlite.py")
    assert (done.returncode, done.stderr) == (0, "")
    with closing(sqlite3.connect(project.folder / "pages.db")) as database:
        assert database.execute("SELECT * FROM pages ORDER BY rowid").fetchall() == [
            (f"https://example.com/{n}", f"Page {n}", 5 * (20 + n % 100)) for n in range(1000) if n % 10 > 1
        ]


def test_a_file_that_is_no_archive_is_one_line_of_error(project):
    done = project.run(sys.executable, EXAMPLES / "warc_to_sqlite.py", project.write("notes.txt", "Some notes.\n"))
    assert done.returncode == 1
    assert done.stderr.startswith("Stage 'source' failed") and done.stderr.count("\n") == 1
