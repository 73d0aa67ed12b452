"""Treadle in a Django project: a backend for `django.tasks`, and the project's `App`, which holds its jobs."""

try:
    import django.tasks  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("This needs Django 6, and so Python 3.12 or later. Install it: pip install 'treadle[django]'")
    raise

from treadle.contrib.django._backend import TreadleBackend
from treadle.contrib.django._project import app

__all__ = ["TreadleBackend", "app"]
