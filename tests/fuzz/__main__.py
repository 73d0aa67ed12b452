"""`python -m tests.fuzz TARGET SECONDS` fuzzes one parser by coverage, with Atheris. A finding is left in reports/."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["treadle"]):
    from tests.fuzz.targets import SEEDS, targets

name, seconds = sys.argv[1:]
corpus = Path("reports/fuzz", name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(SEEDS[name]):
    (corpus / f"seed{number}").write_text(seed)

with targets() as target:
    flags = [f"-max_total_time={seconds}", f"-artifact_prefix={corpus}-", "-timeout=20", "-verbosity=0"]
    atheris.Setup(
        [sys.argv[0], str(corpus), *flags, "-print_final_stats=1"],
        lambda data: target[name](data.decode(errors="surrogateescape")),
    )
    atheris.Fuzz()
