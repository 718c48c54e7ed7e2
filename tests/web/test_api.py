"""The API as it is on the wire."""

import json
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from quartzite import Cron
from quartzite.admin.events import EventPoller
from quartzite.web.api.binding import router
from quartzite.web.api.openapi import document
from quartzite.wire.routes import ROOT, ROUTES
from tests.scheduler.support import at, eventually
from tests.web.support import API, open_shop

# Quartz.NET's routes below /schedulers/{name}, with K for a key.
THEIRS = {
    "GET ": ". context nodes events execution-limits",
    "POST ": "start standby shutdown clear pause-all resume-all execution-limits",
    "DELETE ": "execution-limits",
    "GET history": "executions executions/{id} misfires misfires/count job-status job-status/K "
    "statistics",
    "POST history": "job-status/fetch",
    "GET jobs": ". K K/exists K/triggers fire-instances groups groups/{group}/paused",
    "POST jobs": ". fetch K/pause K/resume K/trigger K/interrupt interrupt/{id} pause resume "
    "keys/pause keys/resume delete delete-by-group",
    "DELETE jobs": "K",
    "GET triggers": ". K K/exists K/state groups groups/{group}/paused",
    "POST triggers": "fetch schedule schedule-multiple K/pause K/resume K/reset-from-error-state "
    "K/unschedule K/reschedule K/update-details K/backfill pause resume keys/pause keys/resume "
    "keys/reset-from-error-state unschedule unschedule-by-group",
    "GET calendars": ". {calendar} {calendar}/exists",
    "POST calendars": ".",
    "DELETE calendars": "{calendar}",
}


def test_the_route_table_is_served_and_has_all_of_quartz_nets():
    served = {(m.upper(), path) for path, methods in document()["paths"].items() for m in methods}
    theirs = set()
    for heading, paths in THEIRS.items():
        method, prefix = heading.split(" ")
        for path in paths.replace("K", "{group}/{name}").split():
            parts = [ROOT, "schedulers/{scheduler}", prefix, path.strip(".")]
            theirs.add((method, "/".join(filter(None, parts))))

    assert served == {(route.method, ROOT + route.path) for route in ROUTES.values()}
    assert theirs < served


def test_a_listing_is_camel_case_and_paged(http):
    first = http.get(f"{API}/triggers?take=2&state=NORMAL").json()
    last = http.get(f"{API}/triggers?skip=2&includeTotalCount=true").json()

    assert (len(first["items"]), first["hasMore"], first["totalCount"]) == (2, True, None)
    assert (len(last["items"]), last["hasMore"], last["totalCount"]) == (1, False, 3)
    assert (
        last["items"][0].items()
        >= {
            "key": {"name": "daily-initech", "group": "reports"},
            "state": "Normal",
            "nextFireTime": "2027-03-02T06:00:00Z",
            "arguments": {"tenant": "initech"},
            "schedule": {
                "type": "Cron",
                "expression": "0 0 6 * * ?",
                "timezone": "UTC",
                "inWords": "every day at 06:00 (UTC)",
            },
        }.items()
    )


def test_a_pause_takes_an_optional_reason_and_says_whether_it_applied(http):
    acme, globex = (f"{API}/triggers/reports/daily-{name}" for name in ("acme", "globex"))

    answers = [http.post(f"{acme}/pause").json() for _ in range(2)]
    http.post(f"{globex}/pause", json={"reason": "why", "requestedBy": "grace"})

    assert answers == [{"applied": True}, {"applied": False}]
    assert [http.get(url).json()["pause"]["by"] for url in (acme, globex)] == ["ada", "grace"]
    assert http.get(f"{API}/actions").json()["items"][0]["actor"] == "ada"


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


RUN = "jobs/QRTZ_SCHEDULED/report/trigger"
ACME = "triggers/reports/daily-acme"
PROBLEMS = [
    ("GET triggers?take=1001", None, 400, "take: Input should be less than or equal to 1000"),
    ("GET triggers?groupEquals=a", None, 400, "groupEquals: Extra inputs"),
    ("GET triggers?state=pased", None, 400, "Did you mean 'paused'"),
    ("GET triggers?jobGroup=a", None, 400, "jobGroup needs jobName"),
    ("GET triggers/a/%00", None, 400, "NUL"),
    ("GET triggers/a/%FF", None, 400, "not UTF-8"),
    ("GET triggers/a/b", None, 404, "a.b is not stored"),
    ("GET history/executions?since=2030-01-01T00:00", None, 400, "timezone"),
    ("GET history/statistics?until=0001-01-01T00:00:00Z", None, 400, "later one"),
    ("GET history/statistics?step=3000000d", None, 400, "year 9999"),
    ("GET nothing", None, 404, "Not Found"),
    ("PUT jobs", None, 405, "Not Allowed"),
    ("POST triggers/pause", None, 400, "group: Field required"),
    (f"POST {RUN}", "{", 400, "not valid JSON"),
    (f"POST {RUN}", '{"arguments": {"tenant": NaN}}', 400, "JSON"),
    (f"POST {RUN}", '{"arguments": {"tenant": "\\ud800"}}', 400, ""),
    (f"POST {RUN}", f'{{"data": {nested(200)}}}', 400, "100 deep"),
    (f"POST {RUN}", nested(100_000), 400, "pars"),
    (f"POST {ACME}/update-details", '{"retry": "thrice"}', 400, "fixed;3;00:05:00"),
    (f"POST {ACME}/reschedule", '{"schedule": {"type": "Cron", "expression": "x"}}', 400, "field"),
    (
        f"POST {ACME}/backfill",
        '{"start": "2027-02-20T00:00Z", "end": "2027-03-01T00:00Z", "spacing": "99999999d"}',
        400,
        "spacing",
    ),
    ("POST triggers/cancel?dryRun=true", '{"queue": "default"}', 400, "no query parameters"),
    ("POST execution-limits", '{"limits": {"a": true}}', 400, "valid integer"),
    (f"POST {ACME}/update-details", '{"priority": 7.0}', 400, "valid integer"),
    (f"POST {ACME}/update-details", '{"misfireThreshold": true}', 400, "valid number"),
    ("POST triggers/fetch", json.dumps({"keys": [{"name": "a"}] * 1001}), 400, "at most 1000"),
    ("POST calendars", '{"name": "weekends", "calendar": {"type": "Calendar"}}', 409, "already"),
]


def test_errors_are_problem_documents_that_name_the_cause(http):
    for request, body, status, words in PROBLEMS:
        method, path = request.split()
        headers = {"Content-Type": "application/json"}
        response = http.request(method, f"{API}/{path}", content=body, headers=headers)

        assert response.headers["content-type"] == "application/problem+json", request
        assert response.status_code == response.json()["status"] == status, (request, response.text)
        assert response.json().keys() - {"error", "inPython"} == {
            "type",
            "title",
            "status",
            "detail",
        }
        assert ("error" in response.json()) == (response.json()["type"] != "about:blank")
        assert words in response.json()["detail"], request


def scalars_in(schema):
    if isinstance(schema, dict):
        if schema.get("type") in ("int", "float", "bool"):
            yield schema
        schema = [*schema.values()]
    for part in schema if isinstance(schema, list | tuple) else ():
        yield from scalars_in(part)


def test_no_body_converts_another_type_to_a_number_or_a_flag():
    bodies = {
        route.name: [*scalars_in(TypeAdapter(route.body_field.field_info.annotation).core_schema)]
        for route in router.routes
        if route.body_field
    }
    assert bodies["set_limits"]
    assert [name for name, found in bodies.items() if not all(x.get("strict") for x in found)] == []


def test_a_watcher_tells_each_event_once(site, shop):
    shop.start()
    poller, told = EventPoller(shop), []

    def kinds():
        told.extend(poller.poll())
        return [event.kind for event in told if event.kind != "progress"]

    shop.jobs.run_now("export")
    shop.gate.arrival()
    assert kinds() == ["started"]
    shop.gate.open()
    eventually(lambda: kinds() and told[-1].firing.progress == 80)
    shop.jobs.interrupt("export")
    eventually(lambda: "finished" in kinds())

    assert kinds() == ["started", "finished"]
    assert told[-1].run.result == "cancelled"


def test_events_reach_the_client(shop, client, monkeypatch):
    poll = EventPoller.poll

    def poll_and_then_a_change(poller):
        found = poll(poller)
        client.triggers.pause_group("reports", "why")
        return found

    monkeypatch.setattr(EventPoller, "poll", poll_and_then_a_change)
    event = next(client.events(2))

    assert (event.kind, event.action.action) == ("action", "pause trigger group")


def test_the_openapi_page_shows_every_route(http):
    page = http.get(f"{ROOT}/docs").text

    assert page.count('class="badge method') == len(ROUTES)
    assert 'href="#type-TriggerInfo"' in page
    assert 'id="type-TriggerInfo"' in page


@pytest.mark.timeout(3600)
def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(postgres_cluster, serve, front):
    """QUARTZITE_FUZZ_EXAMPLES=200 makes it thorough."""
    # Not at the top, since these cannot be installed beside the lowest dependencies.
    import requests
    import schemathesis
    from schemathesis.checks import not_a_server_error
    from schemathesis.specs.openapi import checks as openapi

    shop = open_shop(postgres_cluster)
    api = schemathesis.openapi.from_dict(
        serve(shop, create_action_log=False).get(f"{ROOT}/openapi.json").json()
    )
    examples = int(os.environ.get("QUARTZITE_FUZZ_EXAMPLES", 4))

    def no_server_error(context, response, case):
        """No node runs, so 503 is the health route's right answer."""
        if (case.operation.definition.raw["operationId"], response.status_code) != (
            "getHealth",
            503,
        ):
            not_a_server_error(context, response, case)

    checks = [
        no_server_error,
        openapi.content_type_conformance,
        openapi.response_schema_conformance,
    ]
    statuses = Counter()
    with requests.Session() as session:
        session.trust_env = False
        for operation in (result.ok() for result in api.get_all_operations()):
            modes = (
                operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode
            )

            @settings(
                max_examples=examples,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(st.one_of(*modes), st.booleans())
            def fuzz(case, at_random):
                aim(case, shop, at_random)
                response = case.call_and_validate(front.url, session, checks=checks)
                statuses[response.status_code] += 1

            fuzz()

    assert statuses[200] > len(ROUTES) // 2
    assert statuses[400] > 0


def aim(case, shop, at_random):
    """Random names find nothing, so most cases are pointed at rows that exist."""
    names = case.path_parameters or {}
    if "scheduler" in names:
        names["scheduler"] = "quartzite"
    if case.path.endswith("/events"):
        case.query = {"seconds": 0}
    if at_random:
        return
    job = {"group": "QRTZ_SCHEDULED", "name": "report"}
    if "name" in names:
        daily = {"name": "daily", "start": at(days=-9), "on_conflict": "replace"}
        key = shop.schedule("report", Cron("0 6 * * *"), **daily).key
        names.update(key._asdict() if "/triggers/" in case.path else job)
    if isinstance(case.body, dict):
        case.body.update(dict.fromkeys(case.body.keys() & {"job", "code"}, job))


def test_routes_that_take_keys_never_look_a_name_up(http, shop):
    shop.jobs.add("report", "copy", group="copies")
    bare = [{"name": "copy"}]

    assert http.post(f"{API}/jobs/delete", json={"keys": bare}).json() == {"keys": []}
    assert http.post(f"{API}/jobs/QRTZ_SCHEDULED/copy/pause").json() == {"applied": False}
    assert http.post(f"{API}/jobs/resolve", json={"jobs": bare}).json() == [
        {"name": "copy", "group": "copies"}
    ]


def test_the_nodes_routes_say_whether_they_changed_anything(http):
    verbs = ["start", "start", "standby", "standby", "shutdown", "shutdown"]

    assert [http.post(f"{API}/{verb}").json()["applied"] for verb in verbs] == [True, False] * 3
