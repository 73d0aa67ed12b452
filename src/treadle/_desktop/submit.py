"""The dialog for a new job. It stays open, with what was typed, until the server has taken the job."""

import json
import time
from collections.abc import Iterable
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QFormLayout, QPlainTextEdit, QSpinBox, QWidget

from treadle._desktop.link import Link, refusal
from treadle._desktop.theme import RED, button, plain_label

MAX_DELAY = 365 * 86_400


class SubmitDialog(QDialog):
    submitted = Signal(str)

    def __init__(self, window: QWidget, link: Link) -> None:
        super().__init__(window, modal=True)
        self._link = link
        self.setWindowTitle("Submit a job")
        self.setMinimumWidth(480)

        self.type = QComboBox(editable=True)
        self.type.setCompleter(None)  # type: ignore[arg-type]  # It would turn `echo` into `ECHO`, which is another task.
        self.payload = QPlainTextEdit(placeholderText="Text, or a JSON object of arguments", tabChangesFocus=True)
        self.priority = QComboBox()
        self.priority.addItems(["HIGH", "MEDIUM", "NORMAL", "LOW"])
        self.priority.setCurrentText("NORMAL")
        self.delay = QSpinBox(maximum=MAX_DELAY, suffix=" s")
        self.problem = plain_label(colour=RED)
        self.problem.setWordWrap(True)
        self.send = button("Submit", self._send, "primary")

        buttons = QDialogButtonBox()
        buttons.addButton(self.send, buttons.ButtonRole.AcceptRole)
        buttons.addButton("Close", buttons.ButtonRole.RejectRole)
        buttons.rejected.connect(self.reject)
        form = QFormLayout(self)
        form.setSpacing(10)
        form.addRow("&Type", self.type)
        form.addRow("&Payload", self.payload)
        form.addRow("P&riority", self.priority)
        form.addRow("&Delay", self.delay)
        form.addRow(self.problem)
        form.addRow(buttons)

    def offer(self, types: Iterable[str]) -> None:
        """Open it, with the last job's fields."""
        typed = self.type.currentText()
        self.type.clear()
        self.type.addItems(sorted(set(types), key=str.lower))
        self.type.setCurrentText(typed)
        self.type.setFocus()
        self.problem.clear()
        self.show()

    def _send(self) -> None:
        if not self.type.currentText().strip():
            self.problem.setText("Type the name of a task, such as the demo's ECHO, SLEEP or COMPUTE.")
            return
        request = {
            "type": self.type.currentText(),
            "payload": self.payload.toPlainText(),
            "priority": self.priority.currentText(),
            "scheduledAt": self.delay.value() and round((time.time() + self.delay.value()) * 1000),
        }
        self.send.setEnabled(False)
        self._link.ask(f"SUBMIT {json.dumps(request)}", self._answered)

    def _answered(self, reply: Any) -> None:
        self.send.setEnabled(True)
        if reason := refusal(reply):
            self.problem.setText(reason)
            self.show()  # It may have been closed during the wait.
        else:
            self.submitted.emit(reply["taskId"])
            self.accept()
