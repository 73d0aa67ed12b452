"""One name for a module, whether it is imported, run with `-m` or run as a script."""

import sys
from pathlib import Path


def locate(file: Path) -> tuple[Path, str]:
    """The folder to import a file from, and its name there."""
    file = file.resolve()
    folder, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").exists() and folder != folder.parent:
        parts.insert(0, folder.name)
        folder = folder.parent
    return folder, ".".join(parts)


def importable_name(module: str) -> str:
    if module not in ("__main__", "__mp_main__"):
        return module
    main = sys.modules[module]
    if spec := getattr(main, "__spec__", None):
        return str(spec.name)
    file = getattr(main, "__file__", None)
    return locate(Path(file))[1] if file and Path(file).is_file() else "__main__"
