"""The entry point of a worker's child. It is here because the child finds its app as the command line does."""

from treadle._cli.loader import load_app
from treadle._worker.child.main import run_child


def main() -> None:
    run_child(lambda spec: load_app(spec)._client)
