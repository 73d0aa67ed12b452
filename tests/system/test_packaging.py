import socket
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.stores("sqlite")]


def test_the_wheel_is_whole_and_runs_a_job_outside_the_checkout(project):
    built = project.run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", ROOT)
    assert built.returncode == 0, built.stderr
    [wheel] = project.folder.glob("treadle-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(project.folder / "installed")
        packed = set(archive.namelist())
    sources = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert {path.relative_to(ROOT / "src").as_posix() for path in sources} <= packed

    project.write(
        "script.py",
        """
        import treadle

        app = treadle.App()

        @app.task
        def where():
            return treadle.__file__

        with app.worker():
            print(where.enqueue().result(timeout=30))
        """,
    )
    # -S leaves out the .pth file through which the checkout is installed.
    path = f"{project.folder / 'installed'}:{sysconfig.get_path('purelib')}"
    done = project.run(sys.executable, "-S", "script.py", env={"PYTHONPATH": path})
    assert done.stdout.strip() == str(project.folder / "installed/treadle/__init__.py"), done.stderr


@pytest.mark.parametrize(("extra", "driver"), [("postgres", "psycopg"), ("redis", "redis")])
def test_a_missing_extra_gives_the_command_that_installs_it(project, extra, driver):
    without_driver = f"import sys; sys.modules[{driver!r}] = None; from treadle._cli.main import main; main()"

    with socket.create_server(("127.0.0.1", 0)) as nobody:
        url = f"{extra}://127.0.0.1:{nobody.getsockname()[1]}"
        done = project.run(sys.executable, "-c", without_driver, "stats", "--url", url)

    assert done.returncode != 0
    assert f"pip install 'treadle[{extra}]'" in done.stderr
    assert len(done.stderr.splitlines()) == 1
