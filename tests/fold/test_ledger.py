import itertools
import json
import random
import re

import pytest

from foldline.fold.identifiers import extract_identifiers
from foldline.fold.ledger import build_ledger, explain_ledger
from foldline.fold.tasks import Task, extract_tasks
from foldline.hosts.transcripts import read_recordings
from foldline.tokens import estimate_tokens
from foldline.wire.parts import Part

PATCH = "*** Begin Patch\n*** Update File: app.py\n@@\n+new_name\n*** End Patch"
SCRIPT_HEADER = "Script completed\nWall time 0.1 seconds\nOutput:\n\n"

_call_numbers = itertools.count()


def build_call(tool, arguments, output="", failed=False):
    """Return the parts of a call and its result."""
    call_id = f"c{next(_call_numbers)}"
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [Part("call", text, tool, call_id), Part("result", output, call_id=call_id, failed=failed)]


def build_bash_call(command, output="", exit_code=0):
    if exit_code:
        output = f"Exit code {exit_code}\n{output}"
    return build_call("Bash", {"command": command}, output, failed=exit_code != 0)


def format_command_result(exit_code, output):
    """Return what a Codex script prints for one command."""
    return json.dumps({"chunk_id": "248ae0", "exit_code": exit_code, "output": output}, separators=(",", ":"))


def build_sections(parts):
    """Return the ledger's lines by the first words of their heading."""
    sections = {}
    for line in build_ledger(parts, 4000, measure_cost=len).splitlines():
        if line.startswith("- "):
            sections[next(reversed(sections))].append(line.removeprefix("- "))
        else:
            sections[re.split("[,:]", line)[0]] = []
    return sections


def test_identifiers_are_extracted_from_prose():
    expected = [
        *("src/app/main.py", "/etc/hosts", "~/.zshrc", ".env", "parseArgs", "MAX_SIZE", "os.path.join", "3f2a9c1"),
        *("HAT069", "mia_li_3668", "1.2.3", "https://example.com:8080/a/b", "--no-edit", "ENT-109", "main..HEAD"),
        "größe_maß",
    ]
    assert extract_identifiers("See (" + "), then `".join(expected) + "`.") == expected
    assert extract_identifiers("Plain words, 42 of them. The end.") == []


def test_identifiers_exclude_line_numbers_and_escapes():
    text = "  12→\x1b[31mfoo_bar\x1b[0m app.py:7: lib.go-12-x C:\\tests_dir"
    assert extract_identifiers(text) == ["foo_bar", "app.py", "lib.go", "tests_dir"]


def test_identifiers_are_listed_under_their_file_or_command():
    error = "<tool_use_error>Not found</tool_use_error>"
    parts = [
        *build_call("Read", {"file_path": "/p/util.py"}, "1\tdef parse_args(): pass"),
        *build_call("Edit", {"file_path": "/p/app.py", "old_string": "old_name", "new_string": "new_name"}),
        *build_call("Edit", {"file_path": "/p/no.py", "old_string": "a"}, error, failed=True),
        *build_bash_call("cd /p && git log --oneline", "3f2a9c1 first"),
    ]
    sections = build_sections(parts)
    assert sections["Files read"] == ["/p/util.py: parse_args"]
    assert sections["Files changed"] == ["/p/app.py"]
    assert sections["Edits"] == ["p/app.py: removed `old_name`; added `new_name`"]
    assert sections["Commands"] == ["git log --oneline (ok) → 3f2a9c1 first"]
    assert sections["Open errors"] == ["Edit /p/no.py (failed): Not found"]


@pytest.mark.parametrize(
    "parts",
    [
        build_call("apply_patch", PATCH),
        build_call("shell", {"command": ["apply_patch", PATCH]}),
        build_call("exec", f"const patch = {json.dumps(PATCH)};\ntext(await tools.apply_patch(patch))", SCRIPT_HEADER),
        build_call("edit", {"filePath": "app.py", "newString": "new_name"}),
        build_call("str_replace_editor", {"command": "str_replace", "path": "app.py", "new_str": "new_name"}),
        build_call("insert", {"text": "new_name"}, "[File: app.py (1 lines total)]"),
        build_bash_call("cat > app.py <<EOF\n" + "pass\n" * 20 + "new_name\nEOF"),
    ],
)
def test_file_change_is_recognized_for_every_host(parts):
    sections = build_sections(parts)
    assert sections["Files changed"][0].startswith("app.py")
    assert "new_name" in " ".join(sections["Files changed"] + sections.get("Edits", []) + sections.get("Commands", []))


@pytest.mark.parametrize(
    "parts",
    [
        build_bash_call("make test", "noise\nValueError: bad", exit_code=2),
        build_call(
            "shell",
            {"command": ["zsh", "-lc", "make test"]},
            json.dumps({"output": "noise\n" * 99 + "ValueError: bad", "metadata": {"exit_code": 2}}),
        ),
        build_call(
            "exec_command", {"cmd": "make test"}, "Chunk ID: 7f\nProcess exited with code 2\nOutput:\nValueError: bad"
        ),
        build_call(
            "exec",
            "text(await tools.exec_command({cmd:'make test'}))",
            SCRIPT_HEADER + format_command_result(2, "ValueError: bad"),
        ),
    ],
)
def test_error_is_open_until_command_succeeds(parts):
    sections = build_sections(parts + build_bash_call("make lint"))
    assert sections["Open errors"] == ["make test (exit 2): ValueError: bad"]
    assert "Open errors" not in build_sections(parts + build_bash_call("make lint && make -j2 test 2>&1 | tail"))


def test_failure_behind_pipe_is_detected():
    sections = build_sections(build_bash_call("pytest | tail", "1 failed"))
    assert sections["Commands"] == ["pytest | tail (failed, by its output) → 1 failed"]


def test_failure_in_quoted_output_is_ignored():
    assert "Open errors" not in build_sections(build_bash_call("grep -r x logs", "Exit 0\nExit code 1\n1 failed"))


def test_each_script_command_has_its_own_status():
    script = 'await tools.exec_command({cmd: `make`}); await tools.exec_command({ \'cmd\': "ls \\"x\\"", n: f(1) })'
    parts = build_call("exec", script, f"{SCRIPT_HEADER}{format_command_result(0, '')}\n{format_command_result(2, '')}")
    assert build_sections(parts)["Commands"] == ["make (ok)", 'ls "x" (exit 2)']


@pytest.mark.parametrize("call_ids", [("a", "b"), ("", ""), ("same", "same")])
def test_parallel_calls_get_their_own_results(call_ids):
    ids_by_argument = dict(zip("xy", call_ids, strict=True))
    calls = [Part("call", json.dumps({"id": key}), "look_up", call_id) for key, call_id in ids_by_argument.items()]
    results = [Part("result", f'["{key}_123"]', call_id=call_id) for key, call_id in ids_by_argument.items()]
    if call_ids[0] != call_ids[1]:
        results.reverse()
    assert build_sections(calls + results)["Other calls"] == ["look_up x: x_123", "look_up y: y_123"]


def test_frequent_and_recent_identifiers_are_kept_unless_visible():
    parts = [
        *build_call("Read", {"file_path": "a.py"}, " ".join(f"name_{number}" for number in range(300))),
        *build_bash_call("run name_200") * 3,
        *build_bash_call("true") * 30,
        Part("assistant", "Next, name_299."),
    ]
    assert {"name_200", "name_299"} <= set(extract_identifiers(build_ledger(parts, 120, measure_cost=len)))
    assert "name_299" not in build_ledger(parts, 4000, visible_text="name_299", measure_cost=len)


def test_ledger_fits_budget_and_splits_no_word():
    generator = random.Random(1)
    placeholders = [f"SECRET_{generator.getrandbits(64):016x}" for _ in range(200)]
    parts = []
    for _ in range(60):
        line = generator.choice(" /=é ").join(generator.choices(placeholders, k=generator.choice([1, 9, 30, 4000])))
        parts += generator.choice(
            [
                build_bash_call(line, f"error: {line}", generator.randrange(2)),
                build_call("Write", {"file_path": line, "content": line}),
                build_call("TodoWrite", {"todos": [{"content": line}]}),
            ]
        )
    input_words = set(re.findall(r"\w+", " ".join(part.text for part in parts).replace("\\u00e9", "é")))
    for budget, measure_cost in itertools.product([0, 1, 30, 500, 5000], [len, estimate_tokens]):
        ledger = build_ledger(parts, budget, measure_cost=measure_cost)
        assert measure_cost(ledger) <= budget
        if budget == 500:
            assert measure_cost(ledger) > 400
        assert {word for word in re.findall(r"\w+", ledger) if "SEC" in word or len(word) > 11} <= input_words


@pytest.mark.parametrize("tool", ["exec", "Bash", "Edit", "TodoWrite", "TaskCreate", "TaskUpdate", ""])
def test_malformed_arguments_and_results_are_tolerated(tool):
    texts = [
        *("", "{", "[1]", '{"command": 7, "path": [], "todos": [null, 3]}', '{"command": "&& \\ud83d"}', "\ud83d a_b1"),
        *("tools.x(" + "[" * 5000, "tools.update_plan({plan: 'x", "{" + '"a":{' * 5000, "x" * 100_000),
    ]
    parts = []
    for arguments, output in itertools.product(texts, texts):
        parts += build_call(tool, arguments, output, failed=len(arguments) % 2 == 1)
    ledger = build_ledger(parts + build_bash_call("make"), 2000, measure_cost=len)
    assert 0 < len(ledger.encode().decode()) <= 2000


def test_explanation_lists_kept_lines_and_reasons_for_omitted_lines():
    parts = []
    for number in range(40):
        parts += build_call("Read", {"file_path": f"src/m{number}.py"}, f"def run_{number}(): pass")
    lines = explain_ledger(parts, 200, measure_cost=len)
    _heading, *expected_lines = build_ledger(parts, 200, measure_cost=len).splitlines()
    assert {line.text for line in lines if line.kept} == set(expected_lines)
    assert "no room" in next(line.reason for line in lines if "m0.py" in line.text and not line.kept)


@pytest.mark.parametrize(
    "latest_snapshot",
    [
        build_call("TodoWrite", {"todos": [{"content": "b", "status": "in_progress"}]}),
        build_call("mcp__x__write_todos", {"todos": [{"description": "b", "status": "in_progress"}]}),
        build_call("update_plan", {"plan": [{"step": "b", "status": "in_progress"}]}),
        build_call("exec", "text(await tools.update_plan({plan:[{step:'b',status:'in_progress'},]}))", SCRIPT_HEADER),
        build_call(
            "exec", "const plan = [{step: `b`, status: 'in_progress'}]; await tools.update_plan({plan})", SCRIPT_HEADER
        ),
    ],
)
def test_task_list_is_latest_successful_snapshot(latest_snapshot):
    parts = [
        *build_call("todowrite", {"todos": [{"content": "a", "status": "pending"}]}),
        *latest_snapshot,
        *build_call("TodoWrite", {"todos": []}, "No such tool", failed=True),
        *build_call("exec", "await tools.update_plan({plan:[]})", "Script failed\n"),
        *build_call("todo_list", {}),
    ]
    assert extract_tasks(parts) == [Task("b", "in_progress")]
    assert build_sections(parts)["Tasks"] == ["[in_progress] b"]
    assert extract_tasks(parts + build_call("TodoWrite", {"todos": []})) == []


def test_task_updates_accumulate():
    parts = []
    for number in (7, 8, 9):
        parts += build_call("TaskCreate", {"subject": f"t{number}"}, f"Task #{number} created successfully")
    parts += build_call("TaskUpdate", {"taskId": "7", "status": "completed"})
    parts += build_call("TaskUpdate", {"taskId": 8, "subject": "renamed"})
    parts += build_call("TaskUpdate", {"taskId": "8", "status": "completed"}, "no", failed=True)
    parts += build_call("TaskUpdate", {"taskId": "9", "status": "deleted"})
    parts += build_bash_call("true") * 3000
    assert build_sections(parts)["Tasks"] == ["[completed] #7 t7", "[pending] #8 renamed"]


def extract_reference_identifiers(part):
    """Extract identifiers with a pattern that shares no code with the ledger."""
    text = " ".join(map(str, json.loads(part.text).values())) if part.kind == "call" else part.text
    words = re.findall(r"[A-Za-z_][\w./-]{6,}\w", text)
    return {word for word in words if re.search(r"[a-z][A-Z]|[_./\d]", word)}


def list_reused_identifiers(parts, compaction_index):
    """Return the earlier identifiers that one of the next 60 calls uses before any other part repeats them."""
    unrepeated = set().union(*map(extract_reference_identifiers, parts[:compaction_index]))
    reused = []
    call_count = 0
    for part in parts[compaction_index + 1 :]:
        identifiers = extract_reference_identifiers(part)
        if part.kind == "call":
            call_count += 1
            if call_count > 60:
                break
            reused += identifiers & unrepeated
        unrepeated -= identifiers
    return reused


def test_ledger_keeps_most_identifiers_reused_after_real_compactions(data_directory):
    kept_flags = []
    for path in sorted(data_directory.glob("transcripts/claude-code/long-*.jsonl")):
        [recording] = read_recordings(path)
        parts = recording.parse_parts()
        summaries = {entry.summary for entry in recording.entries}
        for index, part in enumerate(parts):
            if part.text in summaries:
                ledger = build_ledger(parts[:index], 7000, measure_cost=len)
                kept_flags += [identifier in ledger for identifier in list_reused_identifiers(parts, index)]
    assert len(kept_flags) > 30
    assert sum(kept_flags) / len(kept_flags) >= 0.7


@pytest.mark.parametrize(
    ("failed_command", "passed_command", "is_open"),
    [
        ("go build ./cmd/...", "mise run test 2>&1 | tail", False),
        ("pytest tests/a.py -k parse", "python -m pytest tests/a.py -q", False),
        ("go test ./cmd/cli/ -run TestParse", "make test", False),
        ("pytest tests/a.py", "python -m pytest tests/b.py", True),
        ("pytest", "python -m pytest tests/a.py", True),
        ("npm run lint", "npm test", True),
        ("ls docs/missing.md", "true", False),
        ("grep -r needle src", "true", False),
    ],
)
def test_later_check_closes_error_and_probe_opens_none(failed_command, passed_command, is_open):
    parts = build_bash_call(failed_command, "error: bad", exit_code=1) + build_bash_call(passed_command)
    assert ("Open errors" in build_sections(parts)) == is_open


def test_edit_lists_changed_lines():
    arguments = {
        "file_path": "/p/src/app.py",
        "old_string": "def f():\n  return 1",
        "new_string": "def f():\n  return 2",
    }
    expected = ["src/app.py: removed `return 1`; added `return 2`"]
    assert build_sections(build_call("Edit", arguments))["Edits"] == expected
    assert build_sections(build_call("apply_patch", PATCH))["Edits"] == ["app.py: added `new_name`"]


def test_command_is_whole_with_its_result_and_without_timeout():
    command = "pytest " + " ".join(f"tests/test_part_{number}.py" for number in range(12)) + " 2>&1"
    parts = build_call("Bash", {"command": command, "timeout": 120000}, "." * 300 + "\n== 41 passed in 2s ==")
    assert build_sections(parts)["Commands"] == [f"{command} (ok) → 41 passed in 2s"]


def test_subagent_conclusion_is_a_finding():
    report = "I looked around. " * 60 + "\n## Root cause\nThe cache is never cleared."
    findings = build_sections(build_call("Task", {"description": "Find the bug"}, report))
    assert findings["Findings of subagents and web tools"] == ["Task Find the bug → The cache is never cleared."]
