"""Hash and compress Python's standard library, one job a file, and kill the worker halfway.

    python examples/compress_stdlib.py [FOLDER]

It uses a temporary SQLite file, or the store that TREADLE_URL names.
"""

import hashlib
import lzma
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from treadle import App, Job, State, TreadleError

app = App(lease_timeout=2)  # Not the usual 10 s, so that the killed worker's jobs are rescued sooner.


@dataclass
class Packed:
    sha256: str
    size: int
    packed_size: int


@app.task
def pack(source: Path, target: Path) -> Packed:
    """Safe to run twice, as every task should be: a second run writes the same file again."""
    data = source.read_bytes()
    packed = lzma.compress(data, preset=2)
    target.write_bytes(packed)
    return Packed(hashlib.sha256(data).hexdigest(), len(data), len(packed))


@contextmanager
def worker(queue: str) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "treadle", "worker", __file__, "--queues", queue, "--log-level", "error"]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_with_a_crash(queue: str, total: int) -> None:
    from rich.progress import MofNCompleteColumn, Progress

    with Progress(*Progress.get_default_columns()[:2], MofNCompleteColumn()) as progress:
        bar = progress.add_task("Compressing", total=total)

        def watch(process: subprocess.Popen[bytes], until: int) -> int:
            while process.poll() is None:
                counts = app.admin.stats().queues[queue].counts
                progress.update(bar, completed=(done := counts[State.COMPLETED] + counts[State.DEAD]))
                if done >= until:
                    return done
                time.sleep(0.02)
            sys.exit(f"The worker exited with code {process.returncode}.")

        with worker(queue) as first:
            done = watch(first, until=total // 2)
            first.kill()
        progress.print(f"Killed worker {first.pid} with SIGKILL after {done:,} jobs. Starting another.")
        with worker(queue) as second:
            watch(second, until=total)


def is_right(job: Job[Packed], source: Path, target: Path) -> bool:
    data, packed = source.read_bytes(), target.read_bytes()
    expected = Packed(hashlib.sha256(data).hexdigest(), len(data), len(packed))
    return job.result() == expected and lzma.decompress(packed) == data


def main(folder: Path, scratch: Path) -> None:
    sources = sorted(path for path in folder.rglob("*.py") if "site-packages" not in path.relative_to(folder).parts)
    if not sources:
        sys.exit(f"There are no Python files in {folder}. Name another folder, or none.")
    files = [(source, scratch / f"{number}.xz") for number, source in enumerate(sources)]
    queue, began = scratch.name, time.monotonic()  # A queue of its own, in case the store is in use.

    jobs = app.enqueue_many(pack.using(queue=queue).prepare(source, target) for source, target in files)
    try:
        print(f"Enqueued {len(jobs):,} jobs, one for each Python file in {folder}", flush=True)
        run_with_a_crash(queue, len(jobs))
        right = sum(is_right(job, *file) for job, file in zip(jobs, files, strict=True))
        infos = app.admin.jobs(queue=queue, limit=len(jobs))
    finally:
        app.admin.delete(queue=queue)

    size, packed = (sum(info.result[field] for info in infos) / 1e6 for field in ("size", "packed_size"))
    print(f"Checked:      {right:,} of {len(jobs):,} results are right")
    print(f"Interrupted:  {sum(len(info.attempts) > 1 for info in infos):,} jobs, which ran again")
    print(f"Compressed:   {size:.1f} MB to {packed:.1f} MB in {time.monotonic() - began:.1f} s")
    if right < len(jobs):
        sys.exit(1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="treadle-demo-") as scratch:
        os.environ["TREADLE_URL"] = os.environ.get("TREADLE_URL") or f"sqlite:///{scratch}/jobs.db"
        try:
            main(Path(sys.argv[1] if sys.argv[1:] else sysconfig.get_path("stdlib")).resolve(), Path(scratch))
        except TreadleError as error:
            sys.exit(str(error))
        finally:
            app.close()
