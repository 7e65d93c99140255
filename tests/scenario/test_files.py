import json

import pytest

from rabbitsim import InputError
from rabbitsim.errors import suggestion
from rabbitsim.files.text import read_json
from rabbitsim.files.yaml import parse_yaml, read_yaml


def test_words_that_only_look_like_other_types_stay_text():
    data = parse_yaml("[no, on, 007, 07:00, 2025-01-01, 0x1F, 1_000, 1e3, True, ~, '5']", "f").data
    assert data == ["no", "on", "007", "07:00", "2025-01-01", "0x1F", 1000, 1000.0, True, None, "5"]


def test_merged_keys_keep_their_lines_and_yield_to_own_keys():
    document = parse_yaml("a: &base\n  x: 1\n  y: 2\nb:\n  y: 3\n  <<: *base\n", "f")
    assert document.data["b"] == {"x": 1, "y": 3}
    assert (document.line(["b", "x"]), document.line(["b", "y"])) == (2, 5)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "f, line 3: the key 'a' is repeated, after line 1"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: the tag .* is not allowed"),
        ("a:\n\tb: 1\n", "line 2, column 1: .* not tabs"),
        ("a: [1\nb: 2\n", "began on line 1"),
        ("a: 1\n---\na: 2\n", "line 2: a second YAML document"),
        ("a: &a [*a]", "no earlier anchor"),
        ("a: 1\nb: \0", "line 2: a control character"),
        pytest.param("[" * 500, "limit of 40 levels", id="nesting"),
        pytest.param(CHAIN, "limit of 40 levels", id="nesting by aliases"),
        pytest.param(LAUGHS, "limit of 500,000 values", id="aliases"),
    ],
)
def test_refused_yaml(text, message):
    with pytest.raises(InputError, match=message):
        parse_yaml(text, "f")


def test_json_as_shells_save_it_within_a_limit(tmp_path):
    path = tmp_path / "f"
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_bytes('"队列"'.encode(encoding))
        assert read_json(path, 1, "") == "队列"
    for data, message in [
        ('"é"'.encode("latin-1"), "not valid JSON in UTF-8; write it again"),
        (b"[\n1,,]", "line 2: not valid JSON"),
        (b" " * (2**20 + 1), "larger than 1 MB"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=message):
            read_json(path, 1, "write it again")


def test_a_scenario_in_json_may_have_any_character(tmp_path):
    data = {"name": "🎨 é \\ud83c\\udfa8 \\🎨"}
    (tmp_path / "s.json").write_text(json.dumps(data))
    assert read_yaml(tmp_path / "s.json").data == data


def test_a_name_that_only_looks_the_same_is_explained():
    assert "accents look the same" in suggestion("fa\u0308llig", ["fällig"])
    assert suggestion("Fällig", ["fällig"]) == "Did you mean 'fällig'?"
