"""Definitions files exported from RabbitMQ: reading, loading and checking them."""

from rabbitsim.definitions.checking import CheckResult, check
from rabbitsim.definitions.loading import load_definitions
from rabbitsim.definitions.reading import DefinitionsSource
from rabbitsim.definitions.standing import standing_findings

__all__ = ["CheckResult", "DefinitionsSource", "check", "load_definitions", "standing_findings"]
