import json
from pathlib import Path

import jsonschema
import pytest

from rabbitsim.files.yaml import read_yaml
from rabbitsim.scenario import bundled
from rabbitsim.scenario.schema import json_schema
from scenario.test_model import DATA

SCHEMA = json.loads((Path(__file__).parents[2] / "docs/scenario.schema.json").read_text(encoding="utf-8"))
VALIDATOR = jsonschema.Draft202012Validator(SCHEMA)


def test_the_published_schema_is_current():
    assert json_schema() == SCHEMA, "run: python -m rabbitsim.scenario.schema > docs/scenario.schema.json"


def test_it_accepts_real_scenarios():
    for data in [DATA, *(read_yaml(path).data for path in bundled().values())]:
        VALIDATOR.validate(data)


@pytest.mark.parametrize("publisher", [{"cuont": 1}, {"count": -1}, {"delay": {"unifrom": []}}, {"start": 5}])
def test_it_marks_mistakes(publisher):
    assert not VALIDATOR.is_valid({"publishers": {"p": publisher}})
