"""`treadle desktop`: a window that speaks only the line protocol."""

import signal

from PySide6.QtWidgets import QApplication

from treadle._desktop.theme import apply_theme
from treadle._desktop.window import Window
from treadle.server.line.client import LineClient


def show(client: LineClient) -> None:
    """Show the window, and return when it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would swallow a KeyboardInterrupt.
    application = QApplication(["treadle"])
    apply_theme(application)
    window = Window(client)
    window.show()
    application.exec()
