"""Closed by default."""

import base64

import pytest
from fastapi import HTTPException
from fastapi.responses import RedirectResponse

from quartzite import ConfigurationError, Scheduler, SqlStore
from quartzite.admin.directory import SchedulerDirectory
from quartzite.admin.redaction import redact, redact_data, restore
from quartzite.client import ApiError, ReadOnlyError
from quartzite.web import User, create_app, token_authorizer
from quartzite.web.middleware import MAX_BODY_BYTES
from quartzite.web.pages.forms import _CHANGES
from quartzite.web.server import configure
from quartzite.wire.routes import ROOT, ROUTES
from tests.web.support import API, SAME_SITE, add_dotnet_rows

TOKEN = "correct-horse-battery"
PAUSE = f"{API}/pause-all"


@pytest.mark.parametrize(
    "options",
    [{}, {"anonymous": "false"}, {"anonymous": True, "authorize": bool}, {"authorize": "ada"}],
)
def test_an_application_must_say_who_may_use_it(options):
    with pytest.raises(ConfigurationError, match="authorize="):
        create_app(Scheduler(), **options)


def test_nothing_is_served_to_a_user_who_is_refused(serve, shop):
    http = serve(shop, authorize=lambda request: None)
    paths = ["/", "/quartz", "/quartz/schema", "/quartz/static/app.js", "/x"]
    paths += [f"{ROOT}/docs", f"{ROOT}/openapi.json", f"{API}/events"]

    assert {http.get(path).status_code for path in paths} == {403}
    assert (http.post(PAUSE).status_code, shop.paused()) == (403, None)


def test_what_a_hook_may_answer(serve, shop):
    async def by_header(request):
        if request.headers["x-verdict"] == "raise":
            raise HTTPException(401, "Sign in.", {"WWW-Authenticate": "Bearer"})
        return verdicts[request.headers["x-verdict"]]

    verdicts = {"name": "ada", "true": True, "reader": User("bob", read_only=True), "false": False}
    verdicts |= {"blank": " ", "object": object(), "login": RedirectResponse("/login")}
    http = serve(shop, authorize=by_header)

    found = {
        verdict: [
            http.request(method, path, headers={"X-Verdict": verdict}).status_code
            for method, path in (("GET", API), ("POST", PAUSE))
        ]
        for verdict in [*verdicts, "raise"]
    }

    assert found == {
        "name": [200, 200],
        "true": [200, 200],
        "reader": [200, 403],
        "false": [403, 403],
        "blank": [403, 403],
        "object": [500, 500],
        "login": [307, 307],
        "raise": [401, 401],
    }


def test_a_token_works_from_a_client_and_from_a_browser(serve, shop, connect):
    http = serve(shop, authorize=token_authorizer(f" {TOKEN}\n"))
    wrong = ["", "Bearer", f"Bearer {TOKEN}x", f"Other {TOKEN}", "Basic ?"]
    wrong.append(f"Basic {base64.b64encode(TOKEN.encode()).decode()}")

    for header in wrong:
        response = http.get("/quartz", headers={"Authorization": header})
        assert (response.status_code, response.headers["www-authenticate"][:5]) == (401, "Basic")
    with pytest.raises(ApiError, match="Bearer TOKEN") as refused:
        connect().info()
    connect(token=TOKEN).pause_all()
    for name in ("zoë", TOKEN):
        http.post(PAUSE, auth=(name, TOKEN))

    assert refused.value.status == 401
    assert [action.actor for action in shop.actions.list()] == ["token", "zoë", "token"]
    with pytest.raises(ConfigurationError, match="at least 16"):
        token_authorizer("short")


@pytest.mark.parametrize(
    ("host", "names"), [("0.0.0.0", []), ("::", []), ("", []), ("127.0.0.1", ["jobs.example"])]
)
def test_anything_but_loopback_needs_a_token(host, names):
    with pytest.raises(ConfigurationError, match="QUARTZITE_TOKEN"):
        configure(SchedulerDirectory(Scheduler()), host, None, names)


def test_a_server_of_its_own_checks_the_host_header(serve, site):
    def admitted(config):
        http, headers = serve(app=config.app), {"Authorization": f"Bearer {TOKEN}"}
        hosts = ["LocalHost.:80", "[::1]:8080", "192.0.2.1", "jobs.example", "localhost.example"]
        return [
            host for host in hosts if http.get(API, headers={"Host": host, **headers}).is_success
        ]

    on_loopback = configure(SchedulerDirectory(site.store), "127.0.0.1", None, [])
    behind_a_proxy = configure(
        SchedulerDirectory(site.store), "127.0.0.1", TOKEN, ["Jobs.Example:443"]
    )

    assert admitted(on_loopback) == ["LocalHost.:80", "[::1]:8080"]
    assert admitted(behind_a_proxy)[2:] == ["192.0.2.1", "jobs.example"]


def test_changes_from_another_site_are_refused(http, shop, front):
    foreign = [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": front.url},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1"},
        {"Origin": "null"},
        {"Origin": "http://["},
    ]
    for path in (PAUSE, "/quartz/do/pause-all"):
        assert {http.post(path, headers=headers).status_code for headers in foreign} == {403}
    assert http.post("/quartz/do/pause-all").status_code == 403
    assert {http.get(path).status_code for path in (PAUSE, "/quartz/do/pause-all")} == {405}
    assert shop.paused() is None

    assert http.post("/quartz/do/pause-all", headers={"Origin": front.url}).status_code == 200
    assert shop.paused().by == "ada"


def test_read_only_refuses_every_change_and_shows_no_button(serve, site, shop):
    shop.start()
    http = serve(shop, read_only=True)
    job, key = {"name": "report"}, {"name": "daily-acme", "group": "reports"}
    new = {"job": job, "schedule": {"type": "Once"}}
    bodies = {
        "set_limits": {"limits": {}},
        "lift_pause": {},
        "cancel": {"ids": []},
        "cancel_one_offs": {"queue": "default"},
        "retry_failures": {"all": True},
        "discard_failures": {"all": True},
        "add_job": {"name": "copy", "code": job},
        "schedule": new,
        "schedule_many": {"triggers": [new]},
        "reschedule": {"schedule": new["schedule"]},
        "update_trigger": {"priority": 1},
        "backfill": {"start": "2027-02-20T00:00Z", "end": "2027-02-21T00:00Z"},
        "add_calendar": {"name": "new", "calendar": {"type": "Calendar"}},
    }
    before = site.rows("triggers")

    for name, route in ROUTES.items():
        if route.method != "GET" and not name.startswith(("fetch", "resolve")):
            path = ROOT + route.fill(scheduler="quartzite", id="a", calendar="weekends", **key)
            body = {"keys": [key]} if name.endswith(("jobs", "triggers")) else bodies.get(name)
            query = {"group": "reports"} if name.endswith("group") else None
            response = http.request(route.method, path, params=query, json=body)
            assert (response.status_code, response.json()["type"][-9:]) == (403, "read-only"), name
    for name in _CHANGES:
        assert http.post(f"/quartz/do/{name}", headers=SAME_SITE).status_code == 403
    pages = ["", "/jobs", "/jobs/QRTZ_SCHEDULED/report", "/triggers?group=reports", "/cluster"]
    pages.append("/triggers?queue=default")
    for page in [*pages, "/triggers/reports/daily-acme", "/calendars/weekends"]:
        text = http.get(f"/quartz{page}").text
        assert ("Read-only" in text, 'method="post"' in text) == (True, False), page

    assert (site.rows("triggers"), shop.actions.is_kept()) == (before, False)


def test_other_schedulers_are_changed_only_if_they_are_ours(serve, site, shop, connect):
    add_dotnet_rows(site)
    serve(site.node(name="mine"))
    with pytest.raises(ReadOnlyError, match="another application"):
        connect().pause_all()

    serve(site.store)
    with pytest.raises(ReadOnlyError, match=r"Quartz\.NET"):
        connect(scheduler="Billing").triggers.pause("nightly")
    assert connect().pause_all() == 3


def test_requests_have_limits(http):
    too_much = b" " * (MAX_BODY_BYTES + 1)

    assert http.post(PAUSE, content=too_much).status_code == 413
    assert http.post(PAUSE, content=iter([too_much])).status_code == 413
    assert http.get(f"{API}/jobs", params={"name": "a" * 20_000}).status_code == 414


def test_a_500_reveals_no_cause_and_keeps_the_policy(http, shop, monkeypatch, caplog):
    monkeypatch.setattr(type(shop), "info", lambda self: {}["the cause"])

    for path in (API, "/quartz"):
        response = http.get(path, headers={"Accept": "text/html"})
        assert (response.status_code, "the cause'" in response.text) == (500, False)
        assert "KeyError" not in response.text
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert "KeyError" in caplog.text


def test_no_answer_holds_the_databases_password(serve, postgres_cluster, caplog):
    url = postgres_cluster.store.engine.url.set(password="s3cret-word")
    for database, status in ((url.database, 200), ("absent", 503)):
        store = SqlStore(url.set(database=database))
        http = serve(store)
        for path in ("/quartz", "/quartz/schema", f"{API}/context"):
            response = http.get(path)
            assert (response.status_code, "s3cret" in response.text) == (status, False)
        store.close()
    assert "absent" in caplog.text
    assert "s3cret" not in caplog.text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at postgres://app:p@ss@db/x failed", "at postgres://app:***@db/x failed"),
        ("Server=db;Password=p w;", "Server=db;Password=***;"),
        ("{'api_key': 'a b', 'n': 1}", "{'api_key': ***, 'n': 1}"),
        ("mysql://app:a/b+c@db/x", "mysql://app:***@db/x"),
        ("redis://:123@db", "redis://:***@db"),
        ("http://db:80/users/@ada", "http://db:80/users/@ada"),
        ("SECRET_KEY=abc DEBUG=1", "SECRET_KEY=*** DEBUG=1"),
        ("aws_secret_access_key = abc", "aws_secret_access_key = ***"),
        ("passwordHash: abc", "passwordHash: ***"),
        (r'{"password": "a\"b c"}', '{"password": ***}'),
        ("pwd=b'a b'", "pwd=***"),
        ("Authorization: Bearer abc", "Authorization: ***"),
        ("sent 5 tokens: ok to a@b.example at 10:30", "sent 5 tokens: ok to a@b.example at 10:30"),
    ],
)
def test_passwords_in_text_are_hidden(text, shown):
    assert redact(text) == shown


def test_what_was_hidden_in_data_is_put_back_after_an_edit():
    data = {"dbPassword": "a", "max_tokens": 5, "more": [{"url": "x://u:p@h", "n": 1}]}
    shown = redact_data(data)
    assert shown == {"dbPassword": "***", "max_tokens": 5, "more": [{"url": "x://u:***@h", "n": 1}]}

    shown["more"][0]["n"] = True
    restored = restore(shown, data)

    assert restored == data
    assert restored["more"][0]["n"] is True
    assert restore({"dbPassword": "new"}, data) == {"dbPassword": "new"}


@pytest.mark.parametrize("name", ["SecretAccessKey", "passwords", "credentials", "AccountKey"])
def test_a_secret_is_known_by_any_word_of_its_name(name):
    assert redact_data({name: ["a"], "secretary": "b"}) == {name: "***", "secretary": "b"}


def test_a_hidden_value_follows_its_item_through_an_edited_list():
    a, b = {"host": "a", "password": "1"}, {"host": "b", "password": "2"}
    shown_a, shown_b = redact_data([a, b])

    assert restore([shown_b, shown_a], [a, b]) == [b, a]
    assert restore([shown_b], [a, b]) == [b]
    assert restore([7, shown_a, shown_b], [a, b]) == [7, a, b]
    assert restore([shown_a, shown_a], [a, b]) == [a, a]
    assert restore([shown_a, shown_b | {"port": 1}], [a, b]) == [a, b | {"port": 1}]
    assert restore(["*** urgent ***"], []) == ["*** urgent ***"]


@pytest.mark.parametrize(
    ("edited", "original"),
    [
        ({"url": "x://u:***@new"}, {"url": "x://u:p@old"}),
        ({"db_password": "***"}, {"password": "p"}),
        ({"db": {"password": "***"}}, {"password": "p"}),
        ([{"token": "***"}], [{"token": "1"}, {"token": "2"}]),
    ],
)
def test_stars_are_never_stored_in_place_of_a_secret(edited, original):
    with pytest.raises(ConfigurationError, match="Type the value"):
        restore(edited, original)


def test_the_client_takes_a_token_as_saved_and_never_repeats_a_bad_one(serve, shop, connect):
    serve(shop, authorize=token_authorizer(TOKEN))

    assert connect(token=f"\ufeff{TOKEN}\r\n").info().name == "quartzite"
    for bad in (f"{TOKEN}\nmore", f"{TOKEN}é", ""):
        with pytest.raises(ConfigurationError, match="one word") as refusal:
            connect(token=bad)
        assert TOKEN not in str(refusal.value)
