"""`foldline rotate-secret`.

The new secret is saved before the record changes, and the pins are staged before it and replaced after it. Every
intermediate state therefore opens, and running the command again completes it.
"""

import sys
from contextlib import closing
from pathlib import Path

import typer

from foldline.cli.options import ConfigPathOption, JsonOption
from foldline.cli.output import print_json
from foldline.cli.progress_bar import show_progress
from foldline.plurals import format_count
lazy from foldline import record_secret
lazy from foldline.config import load
lazy from foldline.hooks import pins
lazy from foldline.record_secret import NEW_SECRET_VARIABLE, SECRET_VARIABLE, Secret
lazy from foldline.store import Store
lazy from foldline.store.rotation import rotate_record

app = typer.Typer()


@app.command("rotate-secret")
def rotate_secret(as_json: JsonOption = False, config_path: ConfigPathOption = None) -> None:
    """Encrypt the record and the pins under a new secret: FOLDLINE_NEW_SECRET, or else a random one."""
    requested_secret = record_secret.read_variable_secret(NEW_SECRET_VARIABLE)
    if requested_secret:
        record_secret.reject_weak_secret(requested_secret)
    uses_variable = record_secret.read_variable_secret(SECRET_VARIABLE) is not None
    with closing(Store.open(load(config_path), allow_weak_secret=True)) as store:
        pending_secret = record_secret.read_pending_secret()
        if pending_secret and requested_secret:  # the record may be under it, so it must not be overwritten
            _encrypt_record_and_pins(store, pending_secret, is_pending=True)
        # An operator who passes both secrets in variables keeps them off the disk.
        keeps_variable = uses_variable and requested_secret is not None
        new_secret = requested_secret if requested_secret and keeps_variable else record_secret.create_pending_secret()
        pin_count, retired_path = _encrypt_record_and_pins(store, new_secret, is_pending=not keeps_variable)
        store.database.truncate_wal()

    secret_path = None if keeps_variable else str(record_secret.get_secret_path())
    if as_json:
        print_json(
            {"pins": pin_count, "secret_file": secret_path, "old_secret_file": retired_path and str(retired_path)}
        )
        return
    print(f"Encrypted the record and {format_count(pin_count, 'pin')} under the new secret.")
    if keeps_variable:
        print(f"Set {SECRET_VARIABLE} to the value of {NEW_SECRET_VARIABLE} wherever Foldline runs.")
    else:
        print(f"It is in {secret_path}; back that file up.")
        if uses_variable:
            print(f"Unset {SECRET_VARIABLE}, or set it to the content of that file, wherever Foldline runs.")
    if retired_path:
        print(f"The previous file is now {retired_path}. Delete it once no backup or other record needs it.")


def _encrypt_record_and_pins(store: Store, new_secret: Secret, *, is_pending: bool) -> tuple[int, Path | None]:
    """Return the number of pins, and the file that keeps the previous secret."""
    for path in pins.stage_pins(new_secret):
        print(f"foldline: the pin {path} does not decrypt, and is unchanged", file=sys.stderr)
    with show_progress("Encrypting") as on_progress:
        damaged_count = rotate_record(store, new_secret, on_progress).damaged_count
    if damaged_count:
        print(f"foldline: skipped {format_count(damaged_count, 'damaged value')} in the record", file=sys.stderr)
    pin_count = pins.promote_staged_pins()
    return pin_count, record_secret.promote_pending_secret() if is_pending else None
