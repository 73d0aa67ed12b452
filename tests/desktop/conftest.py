import os

import pytest

from tests.support.programs import missing
from tests.support.waiting import until


@pytest.fixture(scope="session")
def qt():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        missing(f"Qt ({error})", "apt install the libraries in .ci/run")
    from treadle._desktop.theme import apply_theme

    application = QApplication([])
    apply_theme(application)
    return application


@pytest.fixture
def shows(qt):
    """An `until` that also processes Qt's events."""
    return lambda condition: until(lambda: qt.processEvents() or condition())


@pytest.fixture
def open_window(qt, monkeypatch):
    from PySide6.QtCore import QEvent

    from treadle._desktop import window
    from treadle.server.line.client import LineClient

    windows, errors = [], []
    monkeypatch.setattr("sys.excepthook", lambda _, error, __: errors.append(error))  # Qt only prints a slot's error.

    def open_window(port, key=None, refresh_ms=50):
        monkeypatch.setattr(window, "REFRESH_MS", refresh_ms)
        windows.append(window.Window(LineClient("127.0.0.1", port, key)))
        windows[-1].show()
        return windows[-1]

    yield open_window
    for each in windows:
        each.close()
        each.deleteLater()
    qt.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert not errors
