"""The operator's commands: jobs, triggers, history, nodes, health and cron."""

import json
import subprocess
import sys

import pytest

from quartzite import Cron, Once
from quartzite.model.clock import Clock
from tests.scheduler.support import eventually
from tests.support.commands import quartzite
from tests.web import conftest as web
from tests.web.support import add_dotnet_rows, open_shop

ACME = ("daily-acme", "reports")
own_installs, site, shop = web.own_installs, web.site, web.shop


@pytest.fixture
def run(site):
    def run(line, *more, status=0):
        result = quartzite(*line.split(), *more, QUARTZITE_URL=site.database.url)
        assert result.exit_code == status, result.output
        if "--json" in line:
            return json.loads(result.stdout)
        return result.stderr if status and result.stderr else result.stdout

    return run


def cells(table):
    return [[cell.strip() for cell in line.split("  ") if cell] for line in table.splitlines()]


def test_triggers_are_listed_for_people_and_as_the_apis_json(shop, run):
    shop.schedule("report", Once(), name="odd\n\x1b[2J", arguments={"password": "s3cret"})

    table = cells(run("triggers list --group reports --take 1"))
    listed = run("triggers list --job report --name ACME --json")

    assert table == [
        ["GROUP", "NAME", "JOB", "STATE", "NEXT", "SCHEDULE"],
        [*ACME[::-1], "report", "normal", "2027-03-02T06:00:00Z", "every day at 06:00 (UTC)"],
    ]
    assert [item["key"]["name"] for item in listed["items"]] == ["daily-acme"]
    assert len(run("triggers show daily-acme --json")["upcoming"]) == 5
    shown = run("triggers show", "odd\n\x1b[2J")
    assert ("\x1b" in shown, '{"password": "***"}' in shown) == (False, True)


@pytest.mark.parametrize("escape", ["\x1b]0;title\x07", "\x9b2J", "\r"])
def test_an_error_prints_no_escape_from_a_stored_name(shop, run, escape):
    for group in ("one", f"two{escape}"):
        shop.schedule("report", Once(), name=f"odd{escape}", group=group)
        shop.schedule("report", Once(), name="twice", group=group)

    for message in (run("triggers show twice", status=2), run("triggers show odd", status=1)):
        assert message.strip().isprintable()
        assert repr(escape)[1:-1] in message


def test_a_trigger_that_no_node_can_run_is_shown_with_the_reason(site, run):
    site.node().job(lambda branch: None, name="build").using(key="b").enqueue("main")
    with site.node() as old:
        old.job(lambda: None, name="build")
        site.clock.advance()
        for line in ("triggers list", "triggers show b"):
            assert "unclaimed" in run(line)
            assert "takes no argument 'branch'" in run(line)
        assert run("triggers show b --json")["unclaimed"]


def test_cancelling_a_queue_counts_and_asks_first(shop, run):
    shop.schedule("report", Once(), queue="bulk")

    assert "Did you mean 'bulk'?" in run("triggers cancel --queue bulks --yes", status=1)
    assert "is a trigger group" in run("triggers cancel --execution-group reports", status=1)
    assert "there are 1 now" in run("triggers cancel --queue bulk", status=2)
    assert run("triggers cancel --queue bulk --dry-run --json") == {"count": 1}
    assert run("triggers cancel --queue bulk --yes") == "Cancelled 1 job of the queue 'bulk'.\n"


def test_a_name_needs_its_group_only_when_it_is_ambiguous(shop, run):
    shop.schedule("report", Once(), name="daily-acme", group="other")

    assert "other, reports. Add --group" in run("triggers pause daily-acme", status=2)
    assert "Did you mean 'reports.daily-globex'" in run("triggers pause globex", status=1)
    assert "not stored" in run("triggers pause daily-globex absent", status=1)
    assert not shop.triggers.list(state="paused")

    paused = run("triggers pause reports.daily-acme daily-globex --reason audit")
    assert paused == "Paused 2 of 2 triggers.\n"
    assert shop.triggers.get(ACME).pause.by.endswith("command line)")
    assert "audit, by" in run("triggers show daily-acme --group reports")
    assert run("triggers resume --group reports --all --json") == {"count": 2}


def test_what_cannot_be_undone_in_bulk_needs_a_yes(shop, run):
    assert "--group GROUP --all" in run("triggers unschedule --all", status=2)
    assert "--yes" in run("triggers unschedule --group reports --all", status=2)
    assert "--yes" in run("jobs delete report", status=2)
    assert run("triggers pause --all") == "Paused 3 triggers.\n"

    assert run("triggers unschedule daily-acme") == "Unscheduled 1 of 1 trigger.\n"
    assert run("triggers unschedule --group reports --all -y") == "Unscheduled 2 triggers.\n"
    assert run("jobs delete report --yes") == "Deleted 1 of 1 job.\n"
    assert shop.paused() is not None


def test_a_flag_is_set_and_cleared(shop, run):
    run("triggers schedule report --name new --every 5m --fixed-delay --misfire-threshold 2m")
    assert shop.triggers.get("new").fixed_delay
    assert "2 minutes" in run("triggers show new")
    run("triggers update new --no-fixed-delay")
    assert not shop.triggers.get("new").fixed_delay


def test_the_start_of_a_rule_in_a_zone_needs_its_offset(shop, run):
    line = "triggers schedule report --rrule FREQ=DAILY --timezone Japan --start 2090-01-01T09:00"
    assert "Give it an offset" in run(line, status=2)
    assert "due at 2090-01-01T00:00:00Z" in run(f"{line}+09:00")
    assert "due at 2090-01-01T09:00:00Z" in run(f"{line}Z")


def test_a_trigger_is_scheduled_edited_and_backfilled(shop, run):
    start = "--start 2020-01-01 --timezone Europe/Berlin --name new --priority 7"
    assert "Created DEFAULT.new" in run(f"triggers schedule report {start} --cron", "0 1 * * *")
    run(
        "triggers update new --overlap buffer-one --retry none --data", '{"n": 1}', "--priority", ""
    )
    dry = run("triggers backfill new --from 2020-01-02 --to 2020-01-04 --dry-run")
    done = run("triggers backfill new --from 2020-01-02 --to 2020-01-03 --json")
    run("triggers reschedule new --cron @hourly")

    stored = shop.triggers.get("new")
    assert (stored.priority, stored.overlap, stored.data) == (5, "buffer_one", {"n": 1})
    assert stored.schedule == Cron("@hourly", "Europe/Berlin")
    assert dry == "2020-01-02T00:00:00Z\n2020-01-03T00:00:00Z\nWould queue 2 runs.\n"
    assert done == {"scheduled": ["2020-01-02T00:00:00Z"], "pending": []}
    for line, words in {
        "triggers update new": "Say what to change",
        "triggers update new --priority high": "must be a whole number",
        "triggers update new --data []": "JSON object",
        "triggers reschedule new --every 5m --cron @daily": "Give one of",
        "triggers backfill new --from yesterday": "2h ago",
        "triggers list --state pased": "Did you mean 'paused'",
    }.items():
        assert words in run(line, status=2)


def test_jobs_are_run_watched_and_looked_up_afterwards(site, run):
    shop = open_shop(site, clock=Clock())
    assert run("jobs run export") == "Queued export. No node is running.\n"
    shop.start()
    eventually(lambda: "25%" in run("jobs running --job export"))
    assert cells(run("nodes list"))[1][:2] == ["till", "alive"]
    assert run("jobs interrupt export") == "Asked 1 firing to stop.\n"
    shop.gate.open()
    run("jobs run fail --arguments", '{"message": "at db://u:s3cret@h"}')
    eventually(lambda: len(shop.history.runs()) == 2)

    [failed] = run("history list --result FAILED --json --since", "1h ago")["items"]
    shown = run(f"history show {failed['id']}")
    assert ("about to fail" in shown, "db://u:***@h" in shown, "s3cret" in shown) == (1, 1, 0)
    assert cells(run("jobs list --name fail"))[1][3:6] == ["failed", "1", "1"]
    assert "1, of which 1 failed" in run("jobs show fail")
    assert sum(step["cancelled"] for step in run("history statistics --json")) == 1
    run("failures discard --yes", failed["id"])
    assert "not recorded" in run(f"history run-again {failed['id']}", status=1)
    run(f"history run-again {failed['id']} --arguments", '{"message": "again"}')
    eventually(lambda: "ValueError: again" in run("history list --job fail"))
    assert run("history misfires --json")["items"] == []


def test_changes_are_logged_once_the_table_is_there_and_never_create_it(shop, run):
    run("jobs pause report")
    assert not shop.actions.is_kept()
    assert "qrtz_py_actions" in run("db patch --action-log")

    run("db apply --action-log")
    run("calendars delete weekends")

    assert cells(run("history actions"))[1][2:4] == ["delete calendar", "weekends"]


def test_quartz_nets_scheduler_is_read_and_not_changed(site, run):
    add_dotnet_rows(site)
    assert "cannot be read" in run("triggers list")
    assert "Quartz.NET's own tools" in run("triggers pause nightly", status=1)

    add_dotnet_rows(site, "Shipping")
    assert "Billing, Shipping. Name one" in run("jobs list", status=2)
    assert "Did you mean 'Billing'" in run("jobs list --scheduler billing", status=1)
    assert cells(run("schedulers list"))[1][:3] == ["Billing", "dotnet", "unknown"]


def test_health_has_exit_codes_for_probes(site, run):
    shop = open_shop(site, clock=Clock())
    assert run("health", status=1).startswith("unhealthy\n")
    shop.start()
    shop.jobs.run_now("report")
    eventually(lambda: shop.history.status("report"))

    assert run("health --node till --require report=1h").startswith("healthy\n")
    assert "not running" in run("health --node other", status=1)
    late = run("health --json --require report=1ms", status=1)
    assert (late["ok"], late["status"], late["checks"][-1]["name"]) == (0, "Degraded", "job report")
    assert run("health --require report=1ms --allow-degraded").startswith("degraded\n")
    run("health --require report=1ms,unhealthy --allow-degraded", status=1)
    assert "not stored" in run("health --require reprot=1h", status=1)
    assert "JOB=WINDOW" in run("health --require report", status=2)


def test_health_without_a_connection(postgres_server):
    result = quartzite("health", "--json", "--url", postgres_server.url("absent"))

    assert (result.exit_code, json.loads(result.stdout)["ok"]) == (2, False)


def test_a_pauses_reason_shows_no_password(shop, run):
    run("triggers pause daily-acme --reason password=s3cret")

    assert "password=***" in run("triggers show daily-acme")


def test_cron_explains_an_expression_and_lists_its_times(run):
    lines = run("cron --tz europe/berlin -n 2 --after 2027-03-27", "30 2 * * *").splitlines()

    assert [line[14:] for line in lines] == [
        "every day at 02:30 (Europe/Berlin)",
        "0 30 2 * * ?",
        "Sat 2027-03-27 02:30:00 CET",
        "Sun 2027-03-28 03:00:00 CEST",
    ]
    assert run("cron --json", "0 0 0 1 1 ? 2001")["next"] == []
    assert "H" not in run("cron --json --name a", "H 3 * * *")["expression"]
    assert "--name" in run("cron", "H 3 * * *", status=2)
    assert "hour" in run("cron", "0 25 * * *", status=2)
    assert "quotes" in run("cron 0 3 a.txt b.txt", status=2)


@pytest.mark.slow
def test_only_the_dashboard_needs_the_web_extra(site):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['fastapi', 'httpx', 'pydantic']))\n"
        "from quartzite.cli import main\n"
        "main(['jobs', 'list', '--json', *sys.argv[1:]], standalone_mode=False)\n"
        "main(['dashboard', *sys.argv[1:]])"
    )
    command = [sys.executable, "-c", code, "--url", site.database.url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert json.loads(result.stdout)["items"] == []
    assert (result.returncode, "quartzite[web]" in result.stderr) == (2, True)


def test_each_tenant_can_have_an_action_log(postgres):
    tenants = ("--schema", "a", "--schema", "b")
    result = quartzite("db", "apply", "--action-log", "--url", postgres.url, *tenants)

    assert result.exit_code == 0, result.output
    for schema in "ab":
        assert postgres.scalar(f"SELECT count(*) FROM {schema}.qrtz_py_actions") == 0


def test_a_script_variant_is_passed_on():
    assert (
        "MEMORY_OPTIMIZED"
        in quartzite("db", "script", "sqlserver", "--variant", "memory-optimized").stdout
    )


def test_an_execution_groups_template_is_filled(shop, run):
    line = "triggers schedule report --name new --every 1h --execution-group tenant:{tenant}"

    assert "needs a value for 'tenant'" in run(line, status=2)
    run(line, "--arguments", '{"tenant": "acme"}')
    assert shop.triggers.get("new").execution_group == "tenant:acme"
    run("triggers update new --execution-group {{vip}}:{tenant}")
    assert shop.triggers.get("new").execution_group == "{vip}:acme"


def test_a_job_is_run_listed_and_moved_by_its_queue(site, run):
    options = {"queue": "mail", "priority": 8, "execution_group": "tenant:{tenant}"}
    node = site.node(queues=["video", "sms"], node_id="worker")
    node.job(lambda tenant="acme": None, name="send", **options)
    with node:
        run("jobs run send")
        [found] = run("triggers list --queue MAIL --json")["items"]
        assert [found[name] for name in ("queue", "priority")] == ["mail", 8]
        assert found["executionGroup"] == "tenant:acme"
        assert "sms, video" in cells(run("nodes list"))[1]

        run("triggers update --queue bulk", found["key"]["name"])
        assert run("triggers list --queue mail --json")["items"] == []
        assert "cannot name a queue" in run("triggers list --queue", "a b", status=2)


def test_a_resume_can_keep_other_pauses_and_a_mistyped_group_is_refused(shop, run):
    shop.triggers.pause(ACME, "broken", by="bob")

    assert "--allow-empty" in run("triggers pause --all --group reprots", status=1)
    assert run("triggers pause --all --group", " Reports") == "Paused 2 triggers.\n"
    assert run("triggers resume --all --group reports --keep-others") == (
        'Resumed 2 triggers. Still paused: reports.daily-acme ("broken" by bob).\n'
    )
    run("jobs pause report")
    assert "1 of 1 job. Still paused: reports.daily-acme" in run("jobs resume report --keep-others")
    assert "no pause there" in run("jobs resume report --keep-others", status=1)
    assert len(shop.triggers.list(state="paused")) == 1
    assert "--fixed-delay is only" in run("triggers update daily-acme --fixed-delay", status=2)


def test_an_execution_group_or_a_queue_is_not_paused_as_an_empty_group(shop, run):
    run("triggers schedule report --at 2020-01-01 --queue video --execution-group tenant:7")

    assert "is an execution group" in run("triggers pause --all --group tenant:7", status=1)
    assert "is a queue" in run("jobs pause --all --group Video", status=1)
    assert shop.triggers.paused_groups() == shop.jobs.paused_groups() == []
    assert "start paused" in run("triggers pause --all --group tenant:7 --allow-empty")


def test_nothing_is_removed_by_a_name_that_only_looks_like_its_own(shop, run):
    for line in ("Daily-Acme", "daily-acme --group Reports", "--all --group Reports"):
        assert "nothing was removed" in run(f"triggers unschedule --yes {line}", status=1)
    assert "nothing was removed" in run("jobs delete Report --yes", status=1)
    assert "Did you mean 'reports'?" in run("triggers resume --all --group reprots")
    assert len(shop.triggers.list()) == 3


def test_a_list_goes_on_after_its_last_row(site, shop, run):
    first = quartzite("triggers", "list", "--take", "2", QUARTZITE_URL=site.database.url)
    shop.schedule("report", Once(), name="newcomer")

    rest = run("triggers list --json", *first.stderr.split()[-2:])

    assert [item["key"]["name"] for item in rest["items"]] == ["daily-initech"]


def test_names_are_taken_as_typed_and_a_slip_gets_a_suggestion(site, shop, run):
    for filters in (["--job", "REPORT "], ["--group", " Reports"], ["--name", "reports.daily"]):
        assert len(run("triggers list --json", *filters)["items"]) == 3
    assert len(run("triggers list --json --next-fire-before 2027-03-02T06:00")["items"]) == 0
    assert len(run("triggers list --json --next-fire-before 2027-03-02T06:01")["items"]) == 3
    assert "reports.daily-acme" in run("triggers show", " Reports.Daily-ACME ")
    assert "Did you mean 'reports.daily-acme'?" in run("triggers show dialy-acme", status=1)
    empty = quartzite("triggers", "list", "--job", "reprot", QUARTZITE_URL=site.database.url)
    assert "Did you mean 'report'?" in empty.stderr
    slips = ["--name", "dialy-acme", "--group", "reprots", "--calendar", "weekend"]
    empty = quartzite("triggers", "list", *slips, QUARTZITE_URL=site.database.url)
    for meant in ("--name 'reports.daily-acme'", "--group 'reports'", "--calendar 'weekends'"):
        assert f"Did you mean {meant}?" in empty.stderr
