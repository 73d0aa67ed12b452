"""From the APP of a command line to an `App`."""

import importlib
import inspect
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from treadle import _checks
from treadle._naming import locate
from treadle._text import printable
from treadle.app import App
from treadle.errors import InvalidOption, TreadleError


def load_app(spec: str) -> App:
    """`module:attribute`, `module` or a file's path, found from the current folder, with its `include` imported."""
    target, colon, attribute = spec.strip().rpartition(":")
    if not colon or "\\" in attribute or "/" in attribute:  # That colon follows a drive's letter.
        target, attribute = spec.strip(), ""
    try:
        module = _import(target.strip())
        app = _named(module, attribute.strip().removesuffix("()")) if attribute else _only(module)
        app._client.registry.import_included()
    except (Exception, SystemExit) as error:
        if isinstance(error, TreadleError) and not _user_frames(error):
            raise
        raise InvalidOption(f"Loading {spec} failed{_place(error)}: {_one_line(error)}. Mend it first.") from error
    return app


def _import(target: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    file = None
    if target.endswith(".py") or "/" in target or os.sep in target:
        if not (file := Path(target, "__init__.py") if os.path.isdir(target) else Path(target)).is_file():
            raise InvalidOption(f"There is no file {target} in {os.getcwd()}. {_nearby(Path(target).stem)}".strip())
        folder, target = locate(file)
        sys.path.insert(0, str(folder))
    elif not all(part.isidentifier() or "-" in part for part in target.split(".")):
        raise InvalidOption(f"APP must be module:attribute, a module or a file's path, not {target!r}.")
    try:
        module = importlib.import_module(target)
    except ModuleNotFoundError as error:
        if f"{target}.".startswith(f"{error.name}."):
            advice = _nearby(target) or "Run this from your project's folder."
            raise InvalidOption(f"There is no module {target!r} in {os.getcwd()}. {advice}") from None
        raise
    if file and Path(module.__file__ or "").resolve() != file.resolve():
        raise InvalidOption(f"{file} has the name of another module, {target}. Rename the file.")
    return module


def _named(module: ModuleType, attribute: str) -> App:
    if not hasattr(module, attribute):
        names = [name for name, value in vars(module).items() if isinstance(value, App) or inspect.isfunction(value)]
        raise InvalidOption(f"{module.__name__} has no attribute {attribute!r}. {_checks.suggest(attribute, names)}")
    found = getattr(module, attribute)
    app = found() if inspect.isfunction(found) else found
    if not isinstance(app, App):
        what = f"returns {type(app).__name__}" if app is not found else f"is a {type(app).__name__}"
        raise InvalidOption(
            f"{module.__name__}:{attribute} {what}. Name a Treadle App, or a function that returns one."
        )
    return app


def _only(module: ModuleType) -> App:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, App)}
    if "app" in apps or len(set(apps.values())) == 1:
        return apps.get("app") or next(iter(apps.values()))
    name = module.__name__
    if apps:
        raise InvalidOption(f"{name} has several apps. Choose one: {', '.join(f'{name}:{each}' for each in apps)}.")
    raise InvalidOption(f"{name} has no Treadle App. Add `app = App()`, or name its factory as {name}:FUNCTION.")


def _nearby(name: str) -> str:
    hint = _checks.suggest(name, (file.stem for file in Path().glob("*.py")))
    return hint if hint.startswith("Did") else ""


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    ours = (str(Path(__file__).parents[1]) + os.sep, str(Path(importlib.__file__).parent), "<frozen")
    return [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]


def _place(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return f" at {error.filename}, line {error.lineno}"
    frames = _user_frames(error)
    frames = [frame for frame in frames if not frame.filename.startswith((sys.prefix, sys.base_prefix))] or frames
    return f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""


def _one_line(error: BaseException) -> str:
    message = error.msg if isinstance(error, SyntaxError) else str(error)
    return printable(f"{type(error).__name__}: {' '.join(message.split())}".rstrip(".: "))
