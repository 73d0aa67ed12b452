"""One name for a module, whether it is imported, run with `-m` or run as a script."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def locate(file: Path) -> tuple[Path, str]:
    """Return the folder to import a file from, and its name there."""
    file = file.resolve()
    folder, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").exists() and folder != folder.parent:
        parts.insert(0, folder.name)
        folder = folder.parent
    return folder, ".".join(parts)


def importable_name(module: str, scope: Mapping[str, Any] | None = None) -> str:
    """`scope` is the module's globals. Under a profiler or a debugger, `sys.modules` has those of the tool instead."""
    if module not in ("__main__", "__mp_main__"):
        return module
    if scope is None or scope.get("__name__") != module:
        scope = vars(sys.modules[module])
    # A tool may give a script a spec under the name __main__.
    if (spec := scope.get("__spec__")) and spec.name != "__main__":
        return str(spec.name)
    file = scope.get("__file__")
    return locate(Path(file))[1] if file and Path(file).is_file() else "__main__"
