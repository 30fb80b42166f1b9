import pytest

from foldline.bm25 import rank_documents


def find_matching_indices(query, *documents):
    return [index for index, _ in rank_documents(query, documents)]


@pytest.mark.parametrize(
    ("query", "document"),
    [
        ("retry", "set max_retry to 3"),
        ("retry", "call maxRetryCount()"),
        ("server", "an HTTPServer"),
        ("http", "an HTTPServer"),
        ("parseConfig", "def parse_config():"),
        ("src/app/main.py", "open main.py"),
        ("ÉCOLE", "une école"),
        ("istanbul", "İİ İstanbul"),
        ("数据库", "我们决定使用数据库迁移"),
        ("redis", "我们用Redis做缓存"),
        ("猫", "黒猫です"),
        ("캐시", "캐시를 쓴다"),
    ],
)
def test_term_matches_word_or_identifier_component(query, document):
    assert find_matching_indices(query, "nothing here", document, "") == [1]


def test_term_does_not_match_inside_word_or_across_documents():
    assert find_matching_indices("cat", "concatenate", "CATALOG", "ca", "t") == []


def test_no_terms_or_no_documents_give_no_match():
    assert find_matching_indices("", "text") == []
    assert find_matching_indices("(.*)", "text") == []
    assert find_matching_indices("word") == []


def test_whole_identifier_ranks_above_components():
    assert find_matching_indices("load_config", "load the config", "call load_config") == [1, 0]


def test_rare_terms_and_short_documents_rank_first():
    assert find_matching_indices("the zebra", "the the the", "a zebra", "the end", "the start")[0] == 1
    assert find_matching_indices("zebra", "zebra " + "and so on " * 50, "zebra crossing") == [1, 0]
