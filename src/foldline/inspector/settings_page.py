"""Shows the settings form, and saves its submissions to the config file."""

import threading
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from foldline.config import Config, load
from foldline.errors import FoldlineError
from foldline.inspector.config_file import write_changes
from foldline.inspector.page_request import PageRequest, create_redirect
from foldline.inspector.settings_edits import SettingsFile, load_settings_file, merge_edits, renumber_rows
from foldline.inspector.settings_fields import FIELDS_BY_SECTION, FormValues, list_row_indices
from foldline.inspector.settings_submission import SettingsSubmission
from foldline.inspector.urls import build_url

_config_file_lock = threading.Lock()  # makes the version check and the write one step within this process


class SettingsResult(NamedTuple):
    response: web.Response
    saved_config: Config | None = None  # set if the request changed the file


def handle_settings_request(request: PageRequest, config_file: Path, budget_override: int | None) -> SettingsResult:
    """Render the form for a GET request, and validate and save it for a POST request. Blocks on `config_file`."""
    with _config_file_lock:
        return _SettingsForm(request, config_file, budget_override).handle_request()


class _SettingsForm:
    def __init__(self, request: PageRequest, config_file: Path, budget_override: int | None) -> None:
        self._request = request
        self._config_file = config_file
        self._budget_override = budget_override
        self._file = load_settings_file(config_file)

    def handle_request(self) -> SettingsResult:
        request = self._request
        if request.method != "POST":
            return self._render_form(self._validate_values({}))
        redirect = create_redirect(build_url("settings", saved=1))
        if request.form.get("version") != _compute_form_version(self._file):
            if self._is_already_saved():
                return SettingsResult(redirect)
            merged = self._validate_values(merge_edits(self._file.values, request.form))
            return self._render_form(merged, 409, request.translate("settings.conflict"))

        submission = self._validate_values(request.form)
        if submission.errors:
            return self._render_form(submission, 422, request.translate("settings.invalid"))
        changes = dict.fromkeys(self._file.invalid_keys) | submission.changes
        if not (changes or self._file.error):
            return SettingsResult(redirect)
        try:
            write_changes(self._config_file, changes)
            return SettingsResult(redirect, load(self._config_file))
        except FoldlineError as error:
            message = request.translate("settings.save_failed", cause=str(error))
            return self._render_form(submission, 422 if self._file.error else error.status, message)

    def _validate_values(self, values: FormValues) -> SettingsSubmission:
        return SettingsSubmission(self._file.config, {**self._file.values, **values}, self._request.translate)

    def _is_already_saved(self) -> bool:
        """Return whether the file has exactly the posted values, as after the first request of a double click."""
        values = renumber_rows(self._file.values, self._request.form)
        if values is None or self._file.error:
            return False
        submission = self._validate_values(values)
        return not (submission.changes or submission.errors)

    def _render_form(
        self, submission: SettingsSubmission, status: int = 200, error_message: str = ""
    ) -> SettingsResult:
        response = self._request.render_page(
            "settings.html",
            status,
            fields_by_section=FIELDS_BY_SECTION,
            list_row_indices=list_row_indices,
            config_file=self._config_file,
            file_error=self._file.error,
            budget_override=self._budget_override,
            version=_compute_form_version(self._file),
            baseline=self._file.values,
            values=submission.values,
            errors=submission.errors,
            error_message=error_message,
        )
        return SettingsResult(response)


def _compute_form_version(file: SettingsFile) -> str:
    """Return a hash of every value on the form, which detects a concurrent edit."""
    return sha256(ascii(file.values).encode()).hexdigest()[:16]
