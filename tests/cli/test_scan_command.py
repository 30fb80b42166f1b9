import gzip
import json
import subprocess
import sys

from tests.support.secrets import PASSWORD


def run_scan(*arguments, stdin_text=""):
    command = [sys.executable, "-m", "foldline", "scan", *map(str, arguments)]
    return subprocess.run(command, input=stdin_text, capture_output=True, text=True)


def test_findings_are_printed_with_location_and_without_value(tmp_path):
    notes_file = tmp_path / "notes"
    env_file = tmp_path / ".env"
    notes_file.write_bytes(b"\xff\n\nuse " + PASSWORD.encode() + b" ada@example.com")
    env_file.write_bytes(f"\ufeffDB_PASSWORD={PASSWORD}\r\n".encode())
    result = run_scan(notes_file, env_file)
    assert result.stdout.splitlines() == [
        f"{notes_file}:3:5: password",
        f"{notes_file}:3:18: email",
        f"{env_file}:1:13: password",
        "3 to mask: 2 password, 1 email",
    ]


def test_standard_input_is_scanned_with_config_rules(tmp_path):
    config_file = tmp_path / "foldline.toml"
    config_file.write_text("[[redaction.rules]]\nname = 'ticket'\npattern = 'ACME-\\d+'\n")
    result = run_scan("--json", "--config", config_file, stdin_text="see ACME-12")
    finding = {"file": "-", "line": 1, "column": 5, "kind": "ticket"}
    assert json.loads(result.stdout) == {"findings": [finding], "kinds": {"ticket": 1}}


def test_missing_file_is_named_in_error(tmp_path):
    result = run_scan(tmp_path / "gone")
    assert result.returncode == 1
    assert result.stderr == f"foldline: {tmp_path / 'gone'}: No such file or directory\n"


def test_directory_is_scanned_without_ignored_files(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "app" / "build").mkdir(parents=True)
    (tmp_path / ".gitignore").write_text("*.env\nbuild/\n")
    (tmp_path / "app" / ".ignore").write_text("!kept.env\n")
    for name in (".git/config", "app/ignored.env", "app/kept.env", "app/build/settings"):
        (tmp_path / name).write_text(f"DB_PASSWORD={PASSWORD}\n")
    result = run_scan("--check", tmp_path / "app")
    assert result.stdout.splitlines() == [f"{tmp_path / 'app/kept.env'}:1:13: password", "1 to mask: 1 password"]
    assert result.returncode == 3
    result = run_scan("--no-ignore", tmp_path)
    assert result.stdout.endswith("3 to mask: 3 password\n")
    assert result.returncode == 0


def test_binary_file_is_never_reported_as_clean(tmp_path):
    archive_file = tmp_path / "secrets.gz"
    archive_file.write_bytes(gzip.compress(f"DB_PASSWORD={PASSWORD}\n".encode(), mtime=0))
    (tmp_path / "notes").write_text("hello\n")
    result = run_scan(archive_file)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"foldline: {archive_file}: is not UTF-8 text\n"
    result = run_scan("--check", tmp_path)
    assert (result.returncode, result.stdout) == (0, "Files without findings: 1; files not read: 1\n")
