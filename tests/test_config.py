"""Loading and validating the config, and the text that its fingerprints hash."""

import pytest

from foldline import config
from foldline.errors import ConfigError

VALID_TOML = '[fold]\nbudget = 60000\n\n[[shields]]\nname = "codes"\nkind = "pattern"\npattern = \'Z-\\d+\'\n'


@pytest.mark.parametrize(
    ("text", "expected_fragments"),
    [
        ("[fold]\nbudgte = 1", ["fold.budgte", "`budget`"]),
        ("[flod]", ["flod", "`fold`"]),
        ('[fold]\nmethod = "magic"', ["fold.method", "digest"]),
        ("[fold]\nthreshold_ratio = 7", ["fold.threshold_ratio", "<= 1"]),
        ('[fold]\nbudget = "many"', ["fold.budget", "int"]),
        ('[models."my-model"]\nwindwo = 1', ["my-model", "`window`"]),
        ('[models."my-model"]\nwindow = 0', ['models."my-model".window', ">= 1"]),
        ('[upstream]\nopenai = "localhost:8000"', ["upstream.openai", "http"]),
        ('[[redaction.rules]]\nname = "a"\npattern = "(?<=a)b"', ["redaction.rules[0]", "lookaround"]),
        ('[[shields]]\nname = "a"\nkind = "topic"', ["shields[0]", "`model`"]),
        (VALID_TOML + VALID_TOML.partition("\n\n")[2], ["codes", "rename"]),
        ("[fold", ["foldline.toml", "]"]),
    ],
)
def test_error_names_invalid_key_and_fix(tmp_path, text, expected_fragments):
    path = tmp_path / "foldline.toml"
    path.write_text(text)
    with pytest.raises(ConfigError) as error:
        config.load(path)
    for fragment in expected_fragments:
        assert fragment in str(error.value)


def test_bom_crlf_and_blank_lines_are_accepted(tmp_path):
    clean_path = tmp_path / "clean.toml"
    clean_path.write_text(VALID_TOML)
    windows_path = tmp_path / "windows.toml"
    windows_path.write_bytes(b"\xef\xbb\xbf" + VALID_TOML.replace("\n", "\r\n\r\n").encode())
    assert config.load(windows_path) == config.load(clean_path)
    assert config.load(clean_path) != config.Config()


def test_only_default_file_may_be_absent(tmp_path):
    assert config.load() == config.Config()
    with pytest.raises(ConfigError, match=r"absent\.toml"):
        config.load(tmp_path / "absent.toml")


def test_redaction_fingerprint_text_matches_format_0001():
    redaction = config.Redaction(disable=("email",), allow=("a", "it's é"), rules=(config.Rule("code", r"Z-\d+"),))
    assert config.format_fingerprint_text(redaction) == (
        "Redaction(enabled=True, disable=('email',), allow=('a', \"it's é\"), "
        r"rules=(Rule(name='code', pattern='Z-\\d+', replacement=None),))"
    )


def test_fold_fingerprint_text_matches_format_0001():
    assert config.format_fingerprint_text(config.Fold(budget=9000)) == (
        "Fold(enabled=True, threshold_ratio=0.7, token_floor=4096, budget=9000, buffer_turns=4, buffer_max_ratio=0.3, "
        "method='summary', summary_mode='iterative', summary_model=None, summary_max_tokens=None, prefetch=True, "
        "request_elision=True, elide_min_tokens=400, prune_on_compact=False, protected_tools=(), "
        "protected_latest_tools=('TodoWrite', 'todowrite', 'update_plan', 'todo_list', 'write_todos'), nudge=False, "
        "report_unfolded_after=1000000)"
    )


def test_added_field_changes_fingerprint_text_only_when_set():
    class ExtendedRedaction(config.Redaction, frozen=True):
        locale: str = "en"

    original_text = "Redaction(enabled=True, disable=(), allow=(), rules=())"
    assert config.format_fingerprint_text(ExtendedRedaction()) == original_text
    assert config.format_fingerprint_text(ExtendedRedaction(locale="de")) == original_text[:-1] + ", locale='de')"
