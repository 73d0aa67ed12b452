"""The jobs, newest first."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QItemSelection, QItemSelectionModel, Qt, Signal
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QTableView

from treadle._base.text import printable
from treadle._desktop.theme import MUTED, STATUS_COLOURS

Job = dict[str, Any]  # A task object of the line protocol.

MAX_CELL = 200  # Characters. Qt lays out a cell's whole text before it elides any.


def moment(milliseconds: int) -> str:
    return f"{datetime.fromtimestamp(milliseconds / 1000).astimezone():%Y-%m-%d %H:%M:%S}" if milliseconds else ""


def _outcome(job: Job) -> str:
    due = job["nextRetryAt"] or job["scheduledAt"]
    waiting = f"Due at {moment(due)}" if due and job["status"] == "PENDING" else ""
    return str(job["result"] or job["errorMessage"] or waiting)


# Title, width in characters, and text. A UUIDv7 starts with the time, so it is the end that tells two jobs apart.
COLUMNS: list[tuple[str, int, Callable[[Job], str]]] = [
    ("ID", 13, lambda job: job["taskId"] if len(job["taskId"]) <= 10 else f"…{job['taskId'][-8:]}"),
    ("Type", 16, lambda job: job["type"]),
    ("Status", 13, lambda job: job["status"]),
    ("Priority", 10, lambda job: job["priority"]),
    ("Retries", 8, lambda job: f"{job['retryCount']}/{job['maxRetries']}"),
    ("Created", 20, lambda job: moment(job["createdAt"])),
    ("Payload", 26, lambda job: job["payload"]),
    ("Result or error", 26, _outcome),
]


class _Model(QAbstractTableModel):
    def __init__(self, table: "JobTable") -> None:
        super().__init__(table)
        self.jobs: list[Job] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.jobs)

    def columnCount(self, parent: Any = None) -> int:
        return len(COLUMNS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        wanted = role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        return COLUMNS[section][0] if wanted else None

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        job, (title, _, text) = self.jobs[index.row()], COLUMNS[index.column()]
        if role == Qt.ItemDataRole.DisplayRole:
            return printable(text(job)[:MAX_CELL])
        if role == Qt.ItemDataRole.ForegroundRole and title == "Status":
            return QColor(STATUS_COLOURS[job["status"]])
        return None


class JobTable(QTableView):
    changed = Signal()  # Emitted when the jobs or the selection change.

    def __init__(self) -> None:
        super().__init__(showGrid=False, wordWrap=False)
        self.placeholder = ""
        self._model = _Model(self)
        self.setModel(self._model)
        self.setAccessibleName("Jobs")
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(self.SelectionBehavior.SelectRows)
        self.setVerticalScrollMode(self.ScrollMode.ScrollPerItem)
        self.verticalHeader().hide()
        header = self.horizontalHeader()
        header.setStretchLastSection(True)
        header.setHighlightSections(False)
        header.setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        for column, (_, width, _) in enumerate(COLUMNS):
            self.setColumnWidth(column, self.fontMetrics().horizontalAdvance("0" * width))
        self.selectionModel().selectionChanged.connect(self.changed)

    @property
    def jobs(self) -> list[Job]:
        return self._model.jobs

    def selected(self, status: str | None = None) -> list[Job]:
        rows = sorted(index.row() for index in self.selectionModel().selectedRows())
        return [self.jobs[row] for row in rows if status in (None, self.jobs[row]["status"])]

    def show_jobs(self, jobs: list[Job]) -> None:
        """Selection, cursor and scrolling follow their jobs as new ones arrive, but a view of the top stays there."""
        if jobs == self.jobs:
            return
        model, selection, bar = self._model, self.selectionModel(), self.verticalScrollBar()
        rows = {job["taskId"]: row for row, job in enumerate(jobs)}
        moved = {old: rows[job["taskId"]] for old, job in enumerate(self.jobs) if job["taskId"] in rows}
        chosen = [rows[job["taskId"]] for job in self.selected() if job["taskId"] in rows]
        cursor, column, top = self.currentIndex().row(), self.currentIndex().column(), bar.value()

        model.beginResetModel()
        model.jobs = jobs
        model.endResetModel()

        self.setAutoScroll(False)  # Otherwise setting the cursor would scroll to it.
        selection.setCurrentIndex(
            model.index(moved.get(cursor, -1), column), QItemSelectionModel.SelectionFlag.NoUpdate
        )
        self.setAutoScroll(True)
        spans = QItemSelection()
        for row in chosen:
            spans.select(model.index(row, 0), model.index(row, len(COLUMNS) - 1))
        selection.select(spans, QItemSelectionModel.SelectionFlag.Select)
        self.updateGeometries()
        bar.setValue(top and moved.get(top, top))
        self.changed.emit()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.jobs:
            with QPainter(self.viewport()) as painter:
                painter.setPen(QColor(MUTED))
                painter.drawText(self.viewport().rect(), Qt.AlignmentFlag.AlignCenter, self.placeholder)
