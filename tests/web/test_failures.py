"""Cleaning up after an outage: kept failures and a run's attempts, by API, page and command."""

import json

import pytest

from quartzite import ConflictError, Cron, History, JobContext, NotFoundError, Once, Retry
from tests.cli import test_operating
from tests.scheduler.support import at, ticks
from tests.web.support import API, SAME_SITE, on_both, open_shop
from tests.web.test_pages import do, read

pytestmark = pytest.mark.slow
run, cells = test_operating.run, test_operating.cells


@pytest.fixture
def mail(shop):
    """A job that fails while `mail.down`, and notes in `mail.sent` what it has sent."""

    @shop.job(retry=Retry.fixed(1, "10s"))
    def mail(invoice: int):
        if mail.down:
            raise ConnectionError(f"no route for {invoice}")
        mail.sent.append(invoice)

    mail.down, mail.sent = True, []
    return mail


@pytest.fixture
def outage(site, shop, mail):
    """Three invoices have failed for good, an hour after another job."""
    shop.start()
    shop.jobs.run_now("fail", {"message": "password=s3cret"})
    site.clock.advance("1h")
    mail.enqueue_many({"invoice": number} for number in range(3))
    site.clock.advance("10s")
    mail.down = False


def test_the_api_changes_no_failure_unless_told_which(outage, shop, http, serve):
    for body in ({}, {"all": True, "jobName": "mail"}, {"ids": ["a"], "error": "b"}):
        assert http.post(f"{API}/failures/discard", json=body).status_code == 400
    assert http.post(f"{API}/failures/discard", json={"ids": []}).json() == {"count": 0}
    assert http.get(f"{API}/failures/absent").status_code == 404

    assert http.post(f"{API}/failures/retry", json={"since": "30m"}).json() == {"count": 3}
    [action] = shop.actions.list()
    assert (action.action, action.target) == ("retry 3 failures", "QRTZ_SCHEDULED.mail")
    serve(shop, read_only=True)
    assert http.post(f"{API}/failures/discard", json={"all": True}).status_code == 403
    assert len(shop.failures.list()) == 1


def test_a_failure_that_a_retry_made_good_is_not_run_again_unasked(site, shop, mail, client):
    shop.start()
    mail.enqueue(7)
    site.clock.advance()
    [failed] = shop.history.runs()
    with pytest.raises(ConflictError, match="waiting or running"):
        client.history.run_again(failed.id)

    mail.down = False
    site.clock.advance("10s")
    with pytest.raises(ConflictError, match="A later attempt succeeded"):
        client.history.run_again(failed.id, {"invoice": 7})
    assert mail.sent == [7]
    client.history.run_again(failed.id, {"invoice": 7}, force=True)
    site.clock.advance()
    assert mail.sent == [7, 7]


def test_running_a_kept_failure_again_retries_it_once(outage, site, shop, mail, client):
    failure = shop.failures.list(job=mail).items[0]
    first = shop.history.attempts(failure.id).runs[0]

    assert client.history.run_again(first.id).key == failure.trigger
    site.clock.advance()

    assert shop.failures.retry(job=mail) == 2
    site.clock.advance()
    assert sorted(mail.sent) == [0, 1, 2]
    with pytest.raises(NotFoundError):
        client.history.run_again("absent")


def test_a_schedules_run_is_repeated_once_and_then_warns(site, shop, mail, client):
    shop.schedule(mail, Cron("0 13 * * *"), arguments={"invoice": 1}, retry=Retry.none())
    shop.start()
    site.clock.advance("1h")
    [failed] = shop.history.runs()
    mail.down = False

    client.history.run_again(failed.id)
    site.clock.advance()

    with pytest.raises(ConflictError, match="succeeded"):
        client.history.run_again(failed.id)
    assert (mail.sent, shop.history.run(failed.id).metrics) == ([1], {})


@pytest.mark.parametrize("recorded", [False, True])
def test_a_job_with_no_arguments_runs_again_without_its_code(site, serve, connect, recorded):
    shop = open_shop(site, history=History(record_arguments=recorded))
    shop.start()
    job = shop.job(lambda: shop.calls.append("tick"), name="tick")
    shop.schedule("report" if recorded else job, Once(), start=at())
    site.clock.advance()
    serve(site.node())

    connect().history.run_again(shop.history.runs().items[0].id)
    site.clock.advance()

    assert len(shop.history.runs()) == 2


def test_quartz_nets_names_for_the_historys_filters(outage, http):
    def count(path, **query):
        return len(http.get(f"{API}/history/{path}", params=query).json()["items"])

    assert count("executions", results="Failed,Skipped", firedFrom="2027-03-01T12:30:00Z") == 6
    assert count("executions", results=["Succeeded", "Skipped"]) == 0
    assert (count("job-status", failing="true"), count("job-status", failing="false")) == (2, 0)
    assert http.get(f"{API}/history/executions?result=failed&results=failed").status_code == 400


def test_the_commands(outage, site, shop, mail, run):
    shop.standby()  # The commands go by the real clock, so what they queue is moved below.
    [failure] = shop.failures.list(job="fail")
    assert cells(run("failures list --grouped"))[1][:3] == ["3", "mail", "ConnectionError"]
    assert len(run("failures list --error ROUTE --json")["items"]) == 3
    shown = run("failures show", failure.id) + run("failures list")
    assert ("Traceback" in shown, "s3cret" in shown) == (True, False)

    assert "--all" in run("failures retry", status=2)
    assert "3 of mail: ConnectionError: no route" in run("failures retry --job mail", status=2)
    assert "of fail?" in run("failures discard", failure.id, status=2)
    assert "No failure 'absent'" in run("failures discard --yes absent", failure.id, status=1)
    assert run("failures retry --yes --job mail --since 2027-03-01") == "Retried 3 failures.\n"
    assert run("failures discard --yes --all --since 2d", status=2)
    assert run("failures discard --yes --all") == "Discarded 1 failure.\n"

    site.update("triggers", {"next_fire_time": ticks(site.clock.now())}, job_name="mail")
    shop.start()
    site.clock.advance()
    assert sorted(mail.sent) == [0, 1, 2]
    failed = shop.history.runs(job=mail, result="failed").items[0]
    assert "A later attempt succeeded" in run("history run-again", failed.id, status=2)
    assert "It has succeeded." in run("history show", failed.id)
    assert cells(run("history failing"))[1][:2] == ["fail", "1"]
    assert cells(run("history durations --job mail"))[1][0] == "9"


def test_the_page_groups_and_filters_and_a_group_opens_what_it_counts(outage, shop, http):
    page = read(http, "/quartz/failures")
    [group] = [url for url in page.urls if "error_type=ConnectionError" in url]

    assert ("Retry all 4" in page.text, "s3cret" in page.text) == (True, False)
    for query in (group, "?range=1h", "?since=2027-03-01T12:30", "?job=+MAIL", "?error=ROUTE"):
        assert "Retry all 3" in read(http, f"/quartz/failures{query}").text, query
    assert "Nothing matches" in read(http, "/quartz/failures?until=2027-01-01T00:00").text
    [failure] = shop.failures.list(job="fail")
    shown = read(http, f"/quartz/failures/{failure.id}").text
    assert ("Traceback" in shown, "s3cret" in shown) == (True, False)


def test_a_group_with_a_blank_error_opens_no_other_failure(site, shop, http):
    @shop.job
    def audit(context: JobContext, why: str):
        context.report("failed", why)

    audit.enqueue_many({"why": why} for why in ("  ", "\n", "Totals differ"))
    shop.start()
    site.clock.advance()

    groups = [url for url in read(http, "/quartz/failures").urls if "error_type=" in url]

    pages = [read(http, f"/quartz/failures{group}").text for group in groups]
    assert sorted(page.partition("Retry all ")[2][0] for page in pages) == ["1", "2"]


def test_a_page_that_was_opened_before_the_retry_cannot_repeat_it(outage, site, shop, mail, http):
    failure = shop.failures.list(job=mail).items[0]
    arguments = json.dumps(failure.arguments)
    assert "Kept" in read(http, "/quartz/history").text
    assert do(http, "failures", failure.id, verb="retry") == "Queued mail."
    site.clock.advance()

    assert "may have retried" in do(http, "failures", failure.id, verb="retry")
    assert "does the work twice" in do(http, "run-again", failure.id, arguments=arguments)
    site.clock.advance()

    assert len(mail.sent) == 1
    assert read(http, "/quartz/history").text.count("Succeeded later") == 2
    page = read(http, http.get(f"/quartz/failures/{failure.id}").headers["location"]).text
    assert ("Attempt 3 Succeeded" in page, "Run it all the same" in page) == (True, True)


def test_a_retried_selection_links_to_its_runs(outage, site, shop, mail, http):
    site.clock.advance("1s")
    keys = [json.dumps(id_) for id_ in shop.failures.ids(job=mail)]
    data = {"verb": "retry", "key": keys}

    shop.standby()
    link = http.post("/quartz/do/failures", data=data, headers=SAME_SITE).json()["link"]
    early = http.get(link).text
    assert ("None yet" in early, 'data-refresh="3"' in early) == (True, True)
    shop.start()
    site.clock.advance()

    assert read(http, link).text.count("mail Succeeded") == 3


def test_a_job_that_is_gone_keeps_no_other_failure_from_being_retried(outage, site, shop, serve):
    shop.jobs.remove("fail")
    keys = [json.dumps(id_) for id_ in shop.failures.ids()]

    answer = serve(site.store).post(
        "/quartz/failures/step", data={"verb": "retry", "key": keys}, headers=SAME_SITE
    )

    assert (answer.json()["count"], "no longer stored" in answer.text) == (3, True)


@on_both
def test_a_server_without_the_code_repeats_a_run_under_its_limit(site, serve, connect):
    worker = site.node(limits={"*": 1}, limit_trigger_groups=True)
    job = worker.job(lambda tenant="a": None, name="job", execution_group="tenant:{tenant}")
    cases = {
        job.using(queue="sms", priority=0).enqueue().key: ("sms", 0, "tenant:b"),
        job.using(execution_group="vip").enqueue().key: ("default", 5, "vip"),
        job.using(execution_group=None, group="null").enqueue().key: ("default", 5, "null"),
    }
    with worker:
        site.clock.advance()
    serve(site.node())
    client = connect()

    placements = {}
    for past in client.history.runs():
        new = client.triggers.get(client.history.run_again(past.id, {"tenant": "b"}))
        placements[past.trigger] = new.queue, new.priority, new.execution_group
        assert past.metrics == {}
    assert placements == cases
