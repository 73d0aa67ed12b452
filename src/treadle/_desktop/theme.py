"""Catppuccin Mocha, as in the web dashboard."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QMouseEvent, QPalette
from PySide6.QtWidgets import QApplication, QLabel, QPushButton

MANTLE, BASE, SURFACE, BORDER = "#181825", "#1e1e2e", "#313244", "#45475a"
TEXT, MUTED, FAINT, ACCENT = "#cdd6f4", "#a6adc8", "#6c7086", "#cba6f7"
GREEN, YELLOW, RED, BLUE = "#a6e3a1", "#f9e2af", "#f38ba8", "#89b4fa"
STATUS_COLOURS = {"PENDING": YELLOW, "RUNNING": BLUE, "DONE": GREEN, "FAILED": RED, "CANCELLED": MUTED}

_STYLE = f"""
QPushButton {{ background: {SURFACE}; border: 1px solid {BORDER}; border-radius: 6px; padding: 7px 14px; }}
QPushButton:hover, QPushButton:focus {{ border-color: {ACCENT}; }}
QPushButton#primary {{ background: {ACCENT}; color: {MANTLE}; font-weight: bold; }}
QPushButton#primary:focus {{ border-color: {TEXT}; }}
QPushButton#danger {{ color: {RED}; }}
QPushButton:disabled, QPushButton#primary:disabled, QPushButton#danger:disabled {{
    background: {BASE}; border-color: {SURFACE}; color: {FAINT};
}}
QFrame#card, QTableView, QPlainTextEdit {{ background: {BASE}; border: 1px solid {SURFACE}; border-radius: 8px; }}
QTableView, QPlainTextEdit {{ padding: 4px; }}
QHeaderView::section {{
    background: {BASE}; color: {MUTED}; border: none; border-bottom: 1px solid {SURFACE}; padding: 7px 3px;
}}
QScrollBar, QScrollBar::add-page, QScrollBar::sub-page, QAbstractScrollArea::corner {{
    background: {BASE}; border: none;
}}
QScrollBar:vertical {{ width: 10px; }}
QScrollBar:horizontal {{ height: 10px; }}
QScrollBar::handle {{ background: {FAINT}; border-radius: 3px; margin: 2px; }}
QScrollBar::handle:vertical {{ min-height: 24px; }}
QScrollBar::add-line, QScrollBar::sub-line {{ width: 0; height: 0; }}
"""


def apply_theme(application: QApplication) -> None:
    role, palette = QPalette.ColorRole, QPalette(QColor(SURFACE), QColor(MANTLE))
    palette.setColor(role.Base, QColor(BASE))
    palette.setColor(role.Highlight, QColor(BORDER))
    palette.setColor(role.PlaceholderText, QColor(MUTED))
    for text_role in (role.WindowText, role.Text, role.ButtonText, role.HighlightedText):
        palette.setColor(text_role, QColor(TEXT))
    application.setStyle("Fusion")  # The native styles ignore parts of a palette.
    application.setPalette(palette)
    application.setStyleSheet(_STYLE)


def plain_label(text: str = "", colour: str = TEXT, style: str = "") -> QLabel:
    """Return a label that shows its text as it is. By default Qt renders any text that looks like markup."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText)
    label.setStyleSheet(f"color: {colour}; {style}")
    return label


class _Button(QPushButton):
    """A button that acts once for a double click, even if the server has answered in between."""

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        event.accept()


def button(text: str, clicked: Callable[[], None], kind: str = "") -> QPushButton:
    made = _Button(text)
    made.setObjectName(kind)
    made.clicked.connect(lambda: clicked())
    return made
