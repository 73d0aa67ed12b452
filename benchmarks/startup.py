"""python -m benchmarks.startup"""

import subprocess
import time
from statistics import median

from benchmarks.harness import PEERS_BIN

RUNS = 15
COMMANDS = {
    "from celery import Celery": (["python", "-c", "from celery import Celery"], ""),
    "import treadle": (["python", "-c", "import treadle"], "at most 1"),
    "treadle --help": (["treadle", "--help"], "at most 2"),
}


def seconds(program, *arguments):
    began = time.perf_counter()
    subprocess.run([PEERS_BIN / program, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    rounds = [[seconds(*command) for command, _ in COMMANDS.values()] for _ in range(RUNS)]
    times = [median(each) for each in zip(*rounds, strict=True)]
    print(f"{'':28}{'ms':>6}{'against Celery':>16}   target")
    for (name, (_, target)), taken in zip(COMMANDS.items(), times, strict=True):
        print(f"{name:28}{1000 * taken:>6.0f}{taken / times[0]:>16.2f}   {target}".rstrip())
