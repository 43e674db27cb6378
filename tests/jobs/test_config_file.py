import pytest
from support.needs import ROOT

from detmon.jobs.config_file import load_config
from detmon.monitors.errors import InputError
from detmon.monitors.times import DAY, HOUR, parse_time

START = "version: 1\nscores: {path: s.csv}\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(20))


def load(folder, text):
    (folder / "essays.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(folder / "essays.yaml")


def test_defaults(tmp_path):
    config = load(tmp_path, START + "slices:\n  # none yet\n")
    assert (config.name, config.output) == ("essays", str(tmp_path / "out"))
    assert config.scores[0].path == (str(tmp_path / "s.csv"),)
    assert (config.windows.rolling, config.windows.step) == ({"24h": DAY, "7d": 7 * DAY}, HOUR)
    assert (config.max_delay, config.kept_for, config.reference.first) == (30 * DAY, 67 * DAY, 7 * DAY)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_words_that_yaml_would_turn_into_values_stay_text(tmp_path, encoding):
    text = "version: 1\r\nscores: {path: s.csv, where: {language: [no, NA, 007, 1.10]}}\r\n"
    text += "detectors: {on: {above: 1e-3}}\r\n"
    config = load(tmp_path, text.encode(encoding))
    assert config.scores[0].where == {"language": ("no", "NA", "007", "1.10")}
    assert config.history("on")[0].threshold == ("above", 0.001)


def test_merge_keys_and_dates_in_the_configs_zone(tmp_path):
    config = load(
        tmp_path,
        START
        + "timezone: Europe/Berlin\n"
        + "detectors:\n  a: &base {below: 2}\n  b: [*base, {<<: *base, from: 2026-03-01}]\n",
    )
    assert [(entry.start, entry.lower) for entry in config.history("b")] == [
        (None, True),
        (parse_time("2026-02-28T23:00Z"), True),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "window: {step: 1h}", 'line 3: unknown key "window". The nearest known key is "windows"'),
        (START + "labels:\n  path: x\n  postive: [ai]", 'line 5: unknown key "labels.postive".*"positive"'),
        (START + "detectors:\n  a:\n    - {above: 1}\n    - {form: 2026-01-01}", 'line 6: .*"from"'),
        (START + "slices:\n  - a\n  - {column: b, edge: [1]}", 'line 5: .*"edges"'),
        (START + "slices:\n  - {column: b, negative: shared}", 'line 4: .*"negatives"'),
        (START + "max_delay: 30", 'line 3: max_delay: "30" is no duration'),
        (START + "windows: {sizes: [1y]}", 'line 3: windows.sizes: "1y" is no duration'),
        (START + "windows: {sizes: [30d], step: 1s}", "limit. Use a longer step"),
        (START + "detectors: {a: {above: 1, below: 2}}", "above and below can't both hold"),
        (START + "detectors: {a: {above: .nan}}", "detectors.a.above: this should be a"),
        (START + "detectors: {a: [{above: 1}, {above: 2}]}", "need a `from` date"),
        (START + "detectors:\n  *: {above: 1}", 'line 4: .*Put "\\*" in quotes'),
        (START + "slices: [a, a]", 'line 3: slices: "a" is taken'),
        (START + "slices: [{column: a, edges: [2, 1]}]", "edges must rise"),
        (START + "reference: {first: 1d, start: 2026-01-01}", "give only one of"),
        (START + "timezone: Mars/Olympus", "is no time zone"),
        (START + "beta: 1\nbeta: 2", 'line 4: "beta" is given twice'),
        ("scores: {path: s.csv}", 'lacks "version"'),
        ("version: 2\nscores: {path: s.csv}", "line 1: version: this should be 1"),
        ("version: 1\nscores: s.csv", "line 2: scores: this should be a mapping"),
        ("version: 1\nscores: {}", "say where they are"),
        ("", "a config is a mapping"),
        ("a: [", "not valid YAML"),
        (b"PAR1\x00\x15\xff", "is not text"),
        pytest.param("a: " + "[" * 5000, "nested over 30 deep", id="deep"),
        pytest.param(ALIASES, "aliases unfold", id="aliases"),
        ("a: &a [*a]", "aliases unfold"),
        pytest.param("#" * 1_000_001, "the limit for a config", id="large"),
    ],
)
def test_a_bad_config_gets_one_message(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(tmp_path, text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "path", sorted((ROOT / "config/examples").glob("*.yaml")), ids=lambda path: path.name
)
def test_examples_are_valid_and_fit_the_schema(path):
    import json

    import jsonschema
    import yaml

    assert load_config(path).name
    content = json.loads(json.dumps(yaml.safe_load(path.read_text()), default=str))
    jsonschema.validate(content, json.loads((ROOT / "config/detmon.schema.json").read_text()))


def test_the_committed_schema_is_current_and_takes_short_forms():
    import json

    import jsonschema

    from detmon.monitors.config.schema import json_schema

    assert (ROOT / "config/detmon.schema.json").read_text() == json_schema(), "run `make generated`"
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    slices = ["a", ["a", {"column": "b", "edges": [1]}], {"column": "c", "negatives": "shared"}]
    assert validator.is_valid({"version": 1, "scores": {"path": "a"}, "slices": slices})
    assert not validator.is_valid({"version": 1, "scores": {"paht": "a"}})
    assert not validator.is_valid({"version": 1, "scores": {"path": "a"}, "slices": [{"colum": "a"}]})
