"""The window: counters, the table, and what can be done to jobs and to the server."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QMessageBox, QPlainTextEdit, QVBoxLayout, QWidget

from treadle._base.text import shorten
from treadle._desktop.client_thread import ClientThread, refusal
from treadle._desktop.submit import SubmitDialog
from treadle._desktop.table import Job, JobTable, moment
from treadle._desktop.theme import ACCENT, GREEN, MUTED, RED, STATUS_COLOURS, YELLOW, button, plain_label
from treadle.server.line.client import LineClient

REFRESH_MS = 2000
ROWS = 500
MAX_DETAIL = 4000  # Characters of one field. Wrapping a result of a megabyte would freeze the window for seconds.
COUNTERS = {"total": ACCENT} | {status.lower(): colour for status, colour in STATUS_COLOURS.items()}


class Window(QWidget):
    def __init__(self, client: LineClient) -> None:
        super().__init__()
        self._address, self._client = client.address, ClientThread(client)
        self._refreshing = self._refresh_again = False
        self._rows, self._detail_text = ROWS, ""
        self._cancelling: list[Job] = []
        self.setWindowTitle(f"Treadle at {client.address}")
        self.resize(1180, 720)

        self.indicator = plain_label()
        self.problem = plain_label(colour=RED)
        self.notice = plain_label(colour=MUTED)
        self.row_limit = plain_label(colour=MUTED)
        self.counters = {name: plain_label("-", colour, "font-size: 24px;") for name, colour in COUNTERS.items()}
        self.table = JobTable()
        self.detail = QPlainTextEdit(readOnly=True, placeholderText="Select a job to see all of it.")
        self.dialog = SubmitDialog(self, self._client)
        self.shutdown_question = self._question("Shut down", "Keep it running", self._shut_down)
        self.shutdown_question.setText(f"Shut down the server at {self._address}?")
        self.shutdown_question.setInformativeText("Its jobs are kept. This window cannot start it again.")
        self.cancel_question = self._question("Cancel them", "Keep them", self._cancel)
        self.submit = button("&Submit a job…", self._open_dialog, "primary")
        self.cancel = button("&Cancel", self._count_dependents)
        self.replay = button("Re&play", self._replay)
        self.reconnect = button("&Reconnect", self._reconnect)
        self.shut_down = button("Shut &down server…", self.shutdown_question.open, "danger")
        self._lay_out()

        self._client.reachable.connect(self._show_connection)
        self.table.changed.connect(self._show_selection)
        self.dialog.submitted.connect(lambda job: self._report(f"Submitted {job}."))
        self._timer = QTimer(self, interval=REFRESH_MS)
        self._timer.timeout.connect(self._on_timer)
        self._timer.start()
        self._show_selection()
        self._reconnect()

    def refresh(self) -> None:
        """Reload the counters and the jobs. One refresh runs at a time, so a slow server gets no backlog of them."""
        self._refresh_again = self._refreshing
        if not self._refreshing:
            self._refreshing = True
            self._client.ask("STATS", self._show_counts)

    def closeEvent(self, event: QCloseEvent) -> None:
        self._timer.stop()
        self._client.close()

    def _question(self, yes: str, no: str, confirmed: Callable[[], None]) -> QMessageBox:
        question = QMessageBox(self, textFormat=Qt.TextFormat.PlainText)
        question.setWindowTitle("Treadle")
        confirm = button(yes, confirmed, "danger")
        confirm.setParent(question)  # PySide's `addButton` leaves it to Python, which would collect it.
        question.addButton(confirm, question.ButtonRole.DestructiveRole)
        question.setDefaultButton(question.addButton(no, question.ButtonRole.RejectRole))
        return question

    def _lay_out(self) -> None:
        cards = []
        for name, count in self.counters.items():
            cards.append(card := QFrame())
            card.setObjectName("card")
            inside = QVBoxLayout(card)
            inside.addWidget(plain_label(name.capitalize(), MUTED))
            inside.addWidget(count)
        title = plain_label("Treadle", ACCENT, "font-size: 20px; font-weight: bold;")
        self.problem.setWordWrap(True)
        self.notice.setWordWrap(True)
        self.detail.setFixedHeight(self.fontMetrics().lineSpacing() * 8)
        page = QVBoxLayout(self)
        page.setSpacing(10)
        page.setContentsMargins(16, 16, 16, 16)
        page.addLayout(_row(title, self.indicator, self.reconnect, self.shut_down, wide=self.indicator))
        page.addWidget(self.problem)
        page.addLayout(_row(*cards))
        page.addLayout(_row(self.submit, self.cancel, self.replay, self.notice, self.row_limit, wide=self.notice))
        page.addWidget(self.table, 1)
        page.addWidget(self.detail)
        self.table.setFocus()

    def _on_timer(self) -> None:
        if self._refreshing:
            self._set_indicator("Waiting for", YELLOW)
        else:
            self.refresh()

    def _show_counts(self, reply: Any) -> None:
        if reason := refusal(reply):
            return self._finish_refresh(reason.replace("Send AUTH KEY first", "Start this window with --key KEY"))
        for name, counter in self.counters.items():
            counter.setText(f"{reply[name]:,}")
        self._client.ask(f"LIST {self._rows}", self._show_jobs)

    def _show_jobs(self, reply: Any) -> None:
        if (reason := refusal(reply)) and "Ask for fewer" in reason and self._rows > 1:  # Their payloads are large.
            self._rows = max(1, self._rows // 5)
            return self._client.ask(f"LIST {self._rows}", self._show_jobs)
        if not reason:
            self.table.show_jobs(reply[::-1])
            self.row_limit.setText(f"The newest {self._rows} jobs" if len(reply) == self._rows else "")
        self._finish_refresh(reason)

    def _finish_refresh(self, problem: str | None) -> None:
        self._refreshing = False
        self.problem.setText(problem or "")
        self.problem.setVisible(bool(problem))
        self.table.placeholder = "No jobs to show." if problem else "There are no jobs yet. Submit one."
        self.table.viewport().update()
        if self._refresh_again:
            self.refresh()

    def _reconnect(self) -> None:
        self._set_indicator("Connecting to", YELLOW)
        self.problem.hide()
        self._rows = ROWS
        self._client.abort()
        self.refresh()

    def _show_connection(self, reachable: bool) -> None:
        self._set_indicator(*("Connected to", GREEN) if reachable else ("Disconnected from", RED))
        self.submit.setEnabled(reachable)
        self.shut_down.setEnabled(reachable)

    def _set_indicator(self, words: str, colour: str) -> None:
        self.indicator.setText(f"● {words} {self._address}")
        self.indicator.setStyleSheet(f"color: {colour};")

    def _show_selection(self) -> None:
        self.cancel.setEnabled(bool(self.table.selected("PENDING")))
        self.replay.setEnabled(bool(self.table.selected("FAILED")))
        jobs = self.table.selected()
        text = _describe(jobs[0]) if len(jobs) == 1 else f"{len(jobs)} jobs are selected." if jobs else ""
        if text != self._detail_text:  # Setting it again would undo the reader's scrolling and selection.
            self._detail_text = text
            self.detail.setPlainText(text)

    def _open_dialog(self) -> None:
        self.dialog.open_with(job["type"] for job in self.table.jobs)

    def _take_selected(self, status: str) -> list[Job]:
        """Return and clear the selection. Otherwise a second press would replay a job that has failed again."""
        jobs = self.table.selected(status)
        self.table.clearSelection()
        return jobs

    def _replay(self) -> None:
        self._send_for_each("REPLAY", self._take_selected("FAILED"), "Replayed")

    def _count_dependents(self) -> None:
        jobs = self._take_selected("PENDING")
        self._client.ask(
            f"DEPENDENTS {json.dumps([job['taskId'] for job in jobs])}", partial(self._confirm_cancel, jobs)
        )

    def _confirm_cancel(self, jobs: list[Job], reply: Any) -> None:
        if reason := refusal(reply):
            return self._report(f"Cancelled 0 of {len(jobs)}. {reason}")
        if reply["allCounted"] and not reply["dependents"]:
            return self._send_for_each("CANCEL", jobs, "Cancelled")
        self._cancelling = jobs
        dependents = ("" if reply["allCounted"] else "at least ") + _plural(reply["dependents"], "dependent job")
        self.cancel_question.setText(f"Cancel {_plural(len(jobs), 'job')}?")
        self.cancel_question.setInformativeText(
            f"This also cancels {dependents}, except those enqueued with allow_failed."
        )
        self.cancel_question.open()

    def _cancel(self) -> None:
        self._send_for_each("CANCEL", self._cancelling, "Cancelled")

    def _send_for_each(self, verb: str, jobs: list[Job], done: str) -> None:
        reasons = []

        def answered(reply: Any) -> None:
            reasons.append(refusal(reply))
            if len(reasons) == len(jobs):
                self._report(f"{done} {reasons.count(None)} of {len(jobs)}. {next(filter(None, reasons), '')}".strip())

        for job in jobs:
            self._client.ask(f"{verb} {job['taskId']}", answered)

    def _shut_down(self) -> None:
        self._client.ask("SHUTDOWN", lambda reply: self._report(refusal(reply) or reply["message"]))

    def _report(self, outcome: str) -> None:
        self.notice.setText(outcome)
        self.refresh()


def _describe(job: Job) -> str:
    fields = {
        "ID": job["taskId"],
        "Payload": job["payload"],
        "Result": job["result"],
        "Error": job["errorMessage"],
        "Scheduled for": moment(job["scheduledAt"]),
        "Next retry": moment(job["nextRetryAt"]),
        "Ended": moment(job["completedAt"]),
    }
    return "\n".join(f"{name}: {shorten(value, MAX_DETAIL)}" for name, value in fields.items() if value)


def _plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _row(*widgets: QWidget, wide: QWidget | None = None) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget, int(widget is wide))
    return row
