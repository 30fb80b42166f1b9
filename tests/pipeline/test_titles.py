import pytest

from foldline.pipeline.titles import choose_title

PROMPT = "Fix the parser."


@pytest.mark.parametrize(
    "texts",
    [
        [f"<ide_opened_file>The user opened a.py</ide_opened_file>\n{PROMPT}"],
        ["<recommended_plugins>\nA list.\n</recommended_plugins>", PROMPT],
        ["<command-name>/clear</command-name>\n<command-args></command-args>", PROMPT],
        ["This session is being continued from a previous conversation that ran out of context.", PROMPT],
        [f"{PROMPT}\n<system-reminder>Be brief.</system-reminder>"],
    ],
)
def test_title_skips_injected_text(texts):
    assert choose_title(texts, has_host=True) == PROMPT


def test_slash_command_is_titled_with_name_and_arguments():
    text = "<command-message>x</command-message><command-name>/review</command-name><command-args>12</command-args>"
    assert choose_title([text], has_host=True) == "/review 12"


@pytest.mark.parametrize("text", ["<user_query>Why?</user_query>", "<div>Why is this red?</div>"])
def test_own_tags_stay_without_host(text):
    assert choose_title([text], has_host=False) == text
