"""Policies and operator policies."""

from collections.abc import Mapping
from dataclasses import dataclass

from rabbitsim.core import AmqpError, Policy, VirtualHost
from rabbitsim.serve.api import values
from rabbitsim.serve.api.listing import listing, with_columns
from rabbitsim.serve.api.request import DONE, Json, Reply, Request, Routes, bad_request, find, stored

_MOST_PRIORITY = (1 << 59) - 1


def _entry(vhost: str, policy: Policy) -> Json:
    return {
        "vhost": vhost,
        "name": policy.name,
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition,
        "priority": policy.priority,
    }


@dataclass
class _Policies:
    operator: bool

    def routes(self, path: str) -> Routes:
        return {
            path: {"GET": self.list},
            path + "/{vhost}": {"GET": self.list},
            path + "/{vhost}/{name}": {"GET": self.show, "PUT": self.put, "DELETE": self.delete},
        }

    def of(self, vhost: VirtualHost) -> Mapping[str, Policy]:
        return vhost.operator_policies if self.operator else vhost.policies

    def list(self, request: Request, vhost: str | None = None) -> object:
        entries = [
            _entry(each.name, policy) for each in request.vhosts(vhost) for policy in self.of(each).values()
        ]
        return listing(entries, request.query, ("priority", "vhost", "name"))

    def show(self, request: Request, vhost: str, name: str) -> Json:
        return with_columns(_entry(vhost, find(self.of(request.vhost(vhost)), name)), request.query)

    def put(self, request: Request, vhost: str, name: str) -> Reply:
        host = request.vhost(vhost, "vhost_not_found")
        pattern, definition = request.required("pattern", "definition")
        if not isinstance(pattern, str):
            raise bad_request("`pattern` must be a regular expression, as text")
        priority = request.body.get("priority", 0)
        if type(priority) not in (int, float) or not abs(priority) <= _MOST_PRIORITY:
            raise bad_request(f"`priority` must be a number, from {-_MOST_PRIORITY:,} to {_MOST_PRIORITY:,}")
        apply_to = values.name(request.body.get("apply-to", "all"), "`apply-to`")
        keys = values.table(definition, "`definition`")
        try:
            policy = Policy(name, pattern, keys, priority, apply_to, host.rules, operator=self.operator)
        except AmqpError as error:
            raise bad_request(f"Validation failed\n\n{error.reason}\n") from None
        existed = name in self.of(host)
        host.set_policies([policy])
        return stored(existed=existed)

    def delete(self, request: Request, vhost: str, name: str) -> Reply:
        host = request.vhost(vhost)
        host.clear_policy(find(self.of(host), name).name, operator=self.operator)
        return DONE


ROUTES = _Policies(operator=False).routes("/api/policies") | _Policies(operator=True).routes(
    "/api/operator-policies"
)
