import sys


def main():
    from treadle._process.loader import load_app
    from treadle._process.worker import run_worker
    from treadle._worker.options import WorkerOptions

    run_worker(sys.argv[2], load_app, WorkerOptions(), 30 if "warning" in sys.argv else 20, False, None)
