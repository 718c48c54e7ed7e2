"""The schema source: Quartz.NET's tables from 3.0 to 4.7 and our additions, for six databases.

Everything else is made from this file. To add a column, add its line (and its migration, if that
is new), then run `python -m tools.codegen`.
"""

from quartzite.schema.notation import Column, ForeignKey, Index, Migration, Source, Table, Type
from quartzite_core.model.types import TypeKind

MIGRATIONS = [
    INSTALL := Migration("3.0", "create_tables"),
    MISFIRE_ORIGIN := Migration("3.17", "add_misfire_orig_fire_time"),
    EXECUTION_GROUP := Migration("3.18", "add_execution_group"),
    PREFERRED_NODE := Migration("3.19", "add_preferred_node"),
    ALIGNMENT := Migration("3.20", "index_alignment", "performance"),
    UPGRADE_4_0 := Migration("4.0", "schema_30_to_40_upgrade"),
    INDEXES_4_0 := Migration("4.0", "schema_30_to_40_indexes", "performance"),
    CONTINUATIONS := Migration("4.2", "add_continuations"),
    HISTORY := Migration("4.2", "add_execution_history", "history"),
    PROGRESS := Migration("4.3", "add_fire_progress"),
    OVERLAP := Migration("4.3", "add_overlap_policy"),
    PAUSE_REASON := Migration("4.3", "add_pause_reason"),
    EXECUTION_LOG := Migration("4.3", "add_execution_log", "history"),
    MISFIRE_REASON := Migration("4.3", "add_misfire_reason", "history"),
    OUTCOME := Migration("4.4", "add_execution_outcome", "history"),
    NODE_VERSION := Migration("4.6", "add_scheduler_version"),
    INTERRUPT := Migration("4.6", "add_fired_trigger_interrupt"),
    MISFIRE_THRESHOLD := Migration("4.6", "add_trigger_misfire_threshold"),
    HISTORY_LOOKUP := Migration("4.6", "add_execution_history_lookup_indexes", "performance"),
    FIXED_DELAY := Migration("4.7", "add_trigger_fixed_delay"),
    # What only our scheduler needs: tables named py_*, columns that others may leave out of an
    # INSERT, and indexes.
    FAILURES := Migration("1", "add_failures", "additions"),
    MANIFESTS := Migration("2", "add_node_manifests", "additions"),
    QUEUES := Migration("3", "add_queues", "additions"),
    RESULTS := Migration("4", "add_results", "additions"),
]


def text(size: int) -> Type:
    return Type(TypeKind.TEXT, size)


def open_text(size: int) -> Type:
    """Text that PostgreSQL has left unlimited since Quartz.NET 3.1."""
    return text(size).on(postgres="TEXT").until("3.0", postgres=f"VARCHAR({size})")


BOOLEAN = Type(TypeKind.BOOLEAN)
INTEGER = Type(TypeKind.INTEGER)
BIG_INTEGER = Type(TypeKind.BIG_INTEGER)
BINARY = Type(TypeKind.BINARY)
LONG_TEXT = Type(TypeKind.LONG_TEXT)
# Quartz.NET's BLOB holds only 64 KiB on MySQL.
LONG_BINARY = BINARY.on(mysql="LONGBLOB")

SCHEDULER = open_text(120)
NAME = open_text(150).on(mysql="VARCHAR(200)", oracle="VARCHAR2(200)")
JOB_NAME = NAME.until("3.0", postgres="VARCHAR(200)")
MESSAGE = text(1000).on(postgres="TEXT", oracle="VARCHAR2(4000)")
CRON = open_text(250).on(sqlserver="NVARCHAR(120)", mysql="VARCHAR(120)", oracle="VARCHAR2(120)")
MISFIRE_RULE = INTEGER.on(
    postgres="SMALLINT", mysql="SMALLINT", oracle="NUMBER(2)", firebird="SMALLINT"
)
INT_PROPERTY = INTEGER.on(sqlite="INT", mysql="INT", oracle="NUMBER(10)")
LONG_PROPERTY = BIG_INTEGER.until("3.0", oracle="NUMBER(13)")
# Oracle and Firebird may count bytes, so these leave four for each character.
REASON = text(250).on(oracle="VARCHAR2(1000)", firebird="VARCHAR(1000)")
ACTOR = text(200).on(oracle="VARCHAR2(800)", firebird="VARCHAR(800)")

PAUSE_COLUMNS = [
    Column("pause_reason", REASON.until("4.3", firebird="VARCHAR(250)"), PAUSE_REASON),
    Column("paused_by", ACTOR.until("4.3", firebird="VARCHAR(200)"), PAUSE_REASON),
    Column("paused_at", BIG_INTEGER, PAUSE_REASON),
]
TRIGGER_KEY = "sched_name, trigger_name, trigger_group"
TRIGGER_KEY_COLUMNS = [
    Column("sched_name", SCHEDULER, required=True),
    Column("trigger_name", NAME, required=True),
    Column("trigger_group", NAME, required=True),
]


def part_of_trigger(kind: str, absent_on: tuple[str, ...] = ()) -> ForeignKey:
    return ForeignKey(
        "triggers",
        oracle_name=f"{kind}_trig_to_trig_fk",
        cascades_on=("postgres", "sqlserver", "sqlite"),
        absent_on=absent_on,
        sqlite_trigger=f"delete_{kind}_trigger",
    )


def index_since_3_20(name: str, columns: str, **since_on: Migration) -> Index:
    """An index that PostgreSQL and SQLite gained in 3.20, and that the others always had."""
    return Index(name, columns, INSTALL, postgres=ALIGNMENT, sqlite=ALIGNMENT, **since_on)


def index_since_4_0(name: str, columns: str) -> Index:
    """An index that PostgreSQL and SQLite gained in 3.20, and the others in 4.0."""
    return Index(name, columns, INDEXES_4_0, postgres=ALIGNMENT, sqlite=ALIGNMENT)


EXHAUSTED = "py_t_exhausted", "sched_name, trigger_state, next_fire_time", None


def index_of_state(name: str, state: str, columns: str) -> list[Index]:
    """An index of the triggers in one state, by scheduler and then by `columns`.

    It is partial on PostgreSQL and SQLite, so a query reaches it only if it has the state as a
    literal. Elsewhere the state is its second column. Firebird cannot mix directions in one index.
    """
    partial = f"sched_name, {columns}", None, f"trigger_state = '{state}'"
    whole = f"sched_name, trigger_state, {columns}"
    indexes = [Index(name, *partial, postgres=QUEUES, sqlite=QUEUES)]
    if (ascending := whole.replace(" desc", "")) == whole:
        return [*indexes, Index(name, whole, QUEUES, postgres=None, sqlite=None)]
    return [
        *indexes,
        Index(name, whole, QUEUES, postgres=None, sqlite=None, firebird=None),
        Index(name, ascending, None, firebird=QUEUES),
    ]


JOB_DETAILS = Table(
    "job_details",
    "JobDetail",
    "A job: the code to run, and its data.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("job_name", JOB_NAME, required=True),
        Column("job_group", JOB_NAME, required=True),
        Column("description", open_text(250)),
        Column("job_class_name", open_text(250), required=True),
        Column("is_durable", BOOLEAN, required=True),
        Column("is_nonconcurrent", BOOLEAN, required=True),
        Column("is_update_data", BOOLEAN, required=True),
        Column("requests_recovery", BOOLEAN, required=True),
        Column("job_data", BINARY),
        # The options that all the job's triggers start from, as JSON, for those without its code.
        Column("py_defaults", LONG_TEXT, QUEUES),
    ],
    key="sched_name, job_name, job_group",
    indexes=[index_since_4_0("j_g_n", "sched_name, job_group, job_name")],
    retired_indexes={"4.0": ["j_grp", "j_req_recovery"]},
)

TRIGGERS = Table(
    "triggers",
    "Trigger",
    "When a job fires, and the state it is in.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        # The hint has PostgreSQL find a trigger by its name even if it takes the table for one row.
        Column("trigger_name", NAME, required=True, distinct_values_on={"postgres": 1_000_000}),
        Column("trigger_group", NAME, required=True),
        Column("job_name", JOB_NAME, required=True),
        Column("job_group", JOB_NAME, required=True),
        Column("description", open_text(250)),
        Column("next_fire_time", BIG_INTEGER),
        Column("prev_fire_time", BIG_INTEGER),
        Column("priority", INTEGER),
        Column("trigger_state", open_text(16), required=True),
        Column("trigger_type", open_text(8), required=True),
        Column("start_time", BIG_INTEGER, required=True),
        Column("end_time", BIG_INTEGER),
        Column("calendar_name", open_text(200)),
        Column("misfire_instr", MISFIRE_RULE),
        Column("misfire_orig_fire_time", BIG_INTEGER.on(sqlite="INTEGER"), MISFIRE_ORIGIN),
        Column("execution_group", text(200), EXECUTION_GROUP),
        Column("preferred_node", text(200), PREFERRED_NODE),
        Column("preferred_node_auto", BOOLEAN, PREFERRED_NODE, required=True, default=False),
        Column("retry_policy", text(250), UPGRADE_4_0),
        Column("retry_attempt", INTEGER, UPGRADE_4_0),
        Column("continues_trigger_name", NAME, CONTINUATIONS),
        Column("continues_trigger_group", NAME, CONTINUATIONS),
        Column("continuation_condition", INTEGER, CONTINUATIONS),
        Column("overlap_policy", INTEGER, OVERLAP),
        *PAUSE_COLUMNS,
        Column("misfire_threshold", BIG_INTEGER, MISFIRE_THRESHOLD),
        Column("fixed_delay", BOOLEAN, FIXED_DELAY),
        Column("job_data", BINARY),
        # Queues' names are in lower case and have no outer spaces, so collations do not matter.
        Column("py_queue", text(60), QUEUES, required=True, default="default"),
        # 1 for every trigger that is not a one-off.
        Column("py_recurring", INTEGER, QUEUES, required=True, default=0),
        # The line in which a BLOCKED trigger waits for its group or its job, and its place there.
        Column("py_line", BIG_INTEGER, QUEUES),
        Column("py_rank", BIG_INTEGER, QUEUES),
    ],
    key=TRIGGER_KEY,
    foreign_key=ForeignKey("job_details", oracle_name="trigger_to_jobs_fk"),
    indexes=[
        index_since_3_20("t_j", "sched_name, job_name, job_group", sqlserver=INDEXES_4_0),
        index_since_3_20("t_c", "sched_name, calendar_name"),
        index_since_4_0("t_g_n", "sched_name, trigger_group, trigger_name"),
        Index("t_nft_st", "next_fire_time, trigger_state", None, postgres=INSTALL),
        index_since_3_20("t_nft_st", "sched_name, trigger_state, next_fire_time"),
        Index(
            "t_nft_st",
            "sched_name, trigger_state, next_fire_time, priority desc, misfire_instr",
            INDEXES_4_0,
            firebird=None,
        ),
        *index_of_state(
            "py_t_lane",
            "WAITING",
            "py_queue, py_recurring, priority desc, next_fire_time, trigger_name",
        ),
        *index_of_state("py_t_line", "BLOCKED", "py_line, py_rank, next_fire_time, trigger_name"),
        *index_of_state(
            "py_t_parent", "AWAITING", "continues_trigger_name, continues_trigger_group"
        ),
        # Written as PostgreSQL prints it, a condition costs the assert no further statement.
        Index(*EXHAUSTED, "(paused_by)::text = 'quartz:retries-exhausted'", postgres=QUEUES),
        Index(*EXHAUSTED, "paused_by = 'quartz:retries-exhausted'", sqlite=QUEUES),
    ],
    retired_indexes={
        "3.20": ["t_g", "t_nft_misfire", "t_state"],
        "4.0": [
            "t_g_j",
            "t_jg",
            "t_next_fire_time",
            "t_nft_st_misfire",
            "t_nft_st_misfire_grp",
            "t_n_g_state",
            "t_n_state",
        ],
    },
)

SIMPLE_TRIGGERS = Table(
    "simple_triggers",
    "SimpleTrigger",
    "The interval and count of a simple trigger.",
    INSTALL,
    columns=[
        *TRIGGER_KEY_COLUMNS,
        Column("repeat_count", BIG_INTEGER.on(sqlserver="INT", oracle="NUMBER(7)"), required=True),
        Column("repeat_interval", BIG_INTEGER.on(oracle="NUMBER(12)"), required=True),
        Column(
            "times_triggered", BIG_INTEGER.on(sqlserver="INT", oracle="NUMBER(10)"), required=True
        ),
    ],
    key=TRIGGER_KEY,
    oracle_key="simple_trig",
    foreign_key=part_of_trigger("simple"),
)

CRON_TRIGGERS = Table(
    "cron_triggers",
    "CronTrigger",
    "The expression and time zone of a cron trigger.",
    INSTALL,
    columns=[
        *TRIGGER_KEY_COLUMNS,
        Column("cron_expression", CRON, required=True),
        Column("time_zone_id", open_text(80)),
    ],
    key=TRIGGER_KEY,
    oracle_key="cron_trig",
    foreign_key=part_of_trigger("cron"),
)

SIMPROP_TRIGGERS = Table(
    "simprop_triggers",
    "SimpropTrigger",
    "The settings of the other built-in kinds of trigger.",
    INSTALL,
    columns=[
        *TRIGGER_KEY_COLUMNS,
        Column("str_prop_1", open_text(512)),
        Column("str_prop_2", open_text(512)),
        Column("str_prop_3", open_text(512)),
        Column("int_prop_1", INT_PROPERTY),
        Column("int_prop_2", INT_PROPERTY),
        Column("long_prop_1", LONG_PROPERTY),
        Column("long_prop_2", LONG_PROPERTY),
        Column("dec_prop_1", Type(TypeKind.DECIMAL)),
        Column("dec_prop_2", Type(TypeKind.DECIMAL)),
        Column("bool_prop_1", BOOLEAN),
        Column("bool_prop_2", BOOLEAN),
        Column("time_zone_id", open_text(80)),
    ],
    key=TRIGGER_KEY,
    oracle_key="simprop_trig",
    foreign_key=part_of_trigger("simprop"),
)

BLOB_TRIGGERS = Table(
    "blob_triggers",
    "BlobTrigger",
    "A serialized trigger of a custom kind.",
    INSTALL,
    columns=[
        *TRIGGER_KEY_COLUMNS,
        Column("blob_data", BINARY),
    ],
    key=TRIGGER_KEY,
    oracle_key="blob_trig",
    foreign_key=part_of_trigger("blob", absent_on=("sqlserver",)),
)

CALENDARS = Table(
    "calendars",
    "Calendar",
    "Times at which triggers must not fire.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("calendar_name", open_text(200), required=True),
        Column("calendar", BINARY, required=True),
    ],
    key="sched_name, calendar_name",
)

PAUSED_TRIGGER_GRPS = Table(
    "paused_trigger_grps",
    "PausedTriggerGroup",
    "A paused group of triggers.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("trigger_group", NAME, required=True),
        *PAUSE_COLUMNS,
    ],
    key="sched_name, trigger_group",
    oracle_key="paused_trig_grps",
)

PAUSED_JOB_GRPS = Table(
    "paused_job_grps",
    "PausedJobGroup",
    "A paused group of jobs.",
    UPGRADE_4_0,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("job_group", JOB_NAME, required=True),
        *PAUSE_COLUMNS,
    ],
    key="sched_name, job_group",
)

FIRED_TRIGGERS = Table(
    "fired_triggers",
    "FiredTrigger",
    "A firing that a node has claimed or is running.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("entry_id", open_text(140), required=True),
        Column("trigger_name", NAME, required=True),
        Column("trigger_group", NAME, required=True),
        Column("instance_name", open_text(200), required=True),
        Column("fired_time", BIG_INTEGER, required=True),
        Column("sched_time", BIG_INTEGER, required=True),
        Column("priority", INTEGER, required=True),
        Column("state", open_text(16), required=True),
        Column("job_name", JOB_NAME),
        Column("job_group", JOB_NAME),
        Column("is_nonconcurrent", BOOLEAN, required_on=("postgres", "firebird")),
        Column("requests_recovery", BOOLEAN),
        Column("execution_group", text(200), EXECUTION_GROUP),
        Column("progress", INTEGER, PROGRESS),
        Column("progress_message", text(250).on(oracle="VARCHAR2(1000)"), PROGRESS),
        Column("interrupt_requested_time", BIG_INTEGER, INTERRUPT),
    ],
    key="sched_name, entry_id",
    oracle_key="fired_trigger",
    indexes=[
        index_since_3_20("ft_inst_job_req_rcvry", "sched_name, instance_name, requests_recovery"),
        index_since_3_20("ft_j_g", "sched_name, job_name, job_group", sqlserver=INDEXES_4_0),
        index_since_3_20("ft_t_g", TRIGGER_KEY, sqlserver=INDEXES_4_0),
        Index(
            "py_ft_group",
            "sched_name, execution_group",
            None,
            "execution_group IS NOT NULL",
            postgres=QUEUES,
        ),
    ],
    retired_indexes={
        "3.20": [
            "ft_job_group",
            "ft_job_name",
            "ft_job_req_recovery",
            "ft_trig_group",
            "ft_trig_inst_name",
            "ft_trig_name",
            "ft_trig_nm_gp",
        ],
        "4.0": ["ft_g_j", "ft_g_t", "ft_jg", "ft_tg"],
    },
)

SCHEDULER_STATE = Table(
    "scheduler_state",
    "SchedulerState",
    "A node of the cluster, and when it last checked in.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("instance_name", open_text(200), required=True),
        Column("last_checkin_time", BIG_INTEGER, required=True),
        Column("checkin_interval", BIG_INTEGER.on(oracle="NUMBER(13)"), required=True),
        Column("quartz_version", text(20), NODE_VERSION),
    ],
    key="sched_name, instance_name",
)

LOCKS = Table(
    "locks",
    "Lock",
    "A row that nodes lock in order to take turns.",
    INSTALL,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("lock_name", open_text(40), required=True),
    ],
    key="sched_name, lock_name",
    contended=True,
)

EXECUTION_HISTORY = Table(
    "execution_history",
    "Execution",
    "A finished firing.",
    HISTORY,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("entry_id", open_text(140), required=True),
        Column("instance_name", open_text(200), required=True),
        Column("job_name", JOB_NAME, required=True),
        Column("job_group", JOB_NAME, required=True),
        Column("trigger_name", NAME, required=True),
        Column("trigger_group", NAME, required=True),
        Column("fired_time", BIG_INTEGER, required=True),
        Column("run_time", BIG_INTEGER, required=True),
        Column("succeeded", BOOLEAN, required=True),
        Column("error_message", MESSAGE),
        Column("retry_attempt", INTEGER, required=True, default=0),
        Column("retry_scheduled", BOOLEAN, required=True, default=False),
        Column("execution_log", LONG_TEXT, EXECUTION_LOG),
        Column("result", INTEGER, OUTCOME),
        Column("summary", MESSAGE, OUTCOME),
        Column("metrics", LONG_TEXT, OUTCOME),
        Column("manual", BOOLEAN, OUTCOME),
        Column("fire_instance_id", open_text(140), OUTCOME),
        Column("job_input", LONG_TEXT, OUTCOME),
        Column("job_input_too_large", BOOLEAN, OUTCOME),
    ],
    key="sched_name, entry_id",
    oracle_key="exec_history",
    indexes=[
        Index("eh_fired_time", "sched_name, fired_time", HISTORY),
        Index("eh_inst", "sched_name, instance_name", HISTORY),
        Index("eh_job_time", "sched_name, job_group, job_name, fired_time", OUTCOME),
        Index("eh_fire_inst", "sched_name, fire_instance_id", HISTORY_LOOKUP),
        Index(
            "eh_trig_time", "sched_name, trigger_group, trigger_name, fired_time", HISTORY_LOOKUP
        ),
    ],
)

MISFIRE_HISTORY = Table(
    "misfire_history",
    "Misfire",
    "A firing that was missed.",
    HISTORY,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("entry_id", open_text(140), required=True),
        Column("instance_name", open_text(200), required=True),
        Column("trigger_name", NAME, required=True),
        Column("trigger_group", NAME, required=True),
        Column("job_name", JOB_NAME),
        Column("job_group", JOB_NAME),
        Column("misfire_time", BIG_INTEGER, required=True),
        Column("sched_time", BIG_INTEGER),
        Column("reason", INTEGER, MISFIRE_REASON),
    ],
    key="sched_name, entry_id",
    indexes=[
        Index("mh_misfire_time", "sched_name, misfire_time", HISTORY),
        Index("mh_inst", "sched_name, instance_name", HISTORY),
    ],
)

JOB_STATUS = Table(
    "job_status",
    "JobStatus",
    "A job's latest outcome and running totals.",
    OUTCOME,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("job_group", JOB_NAME, required=True),
        Column("job_name", JOB_NAME, required=True),
        Column("first_fired_time", BIG_INTEGER, required=True),
        Column("last_fired_time", BIG_INTEGER, required=True),
        Column("last_result", INTEGER, required=True),
        Column("last_run_time", BIG_INTEGER, required=True),
        Column("last_instance_name", open_text(200), required=True),
        Column("last_entry_id", open_text(140)),
        Column("last_summary", MESSAGE),
        Column("last_success_time", BIG_INTEGER),
        Column("last_failure_time", BIG_INTEGER),
        Column("last_failure_message", MESSAGE),
        Column("consecutive_failures", INTEGER, required=True, default=0),
        Column("run_count", BIG_INTEGER, required=True, default=0),
        Column("failure_count", BIG_INTEGER, required=True, default=0),
    ],
    key="sched_name, job_group, job_name",
)

PY_FAILURES = Table(
    "py_failures",
    "Failure",
    "A one-off that failed for good (ordinal 0), and the continuations that it discarded.",
    FAILURES,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("failure_id", open_text(140), required=True),
        Column("ordinal", INTEGER, required=True),
        Column("job_name", JOB_NAME, required=True),
        Column("job_group", JOB_NAME, required=True),
        Column("trigger_name", NAME, required=True),
        Column("trigger_group", NAME, required=True),
        Column("failed_time", BIG_INTEGER),
        Column("instance_name", open_text(200)),
        Column("error_message", MESSAGE),
        Column("traceback", LONG_TEXT),
        Column("trigger_columns", LONG_BINARY),
        Column("job_data", LONG_BINARY),
    ],
    key="sched_name, failure_id, ordinal",
    indexes=[
        Index("py_f_time", "sched_name, failed_time", FAILURES),
        Index("py_f_job_time", "sched_name, job_name, job_group, failed_time", FAILURES),
        Index("py_f_trigger", "sched_name, trigger_name, trigger_group", FAILURES),
    ],
)

PY_NODES = Table(
    "py_nodes",
    "NodeManifest",
    "What a node can run and what it declares. A row counts only while its node is alive.",
    MANIFESTS,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("instance_name", open_text(200), required=True),
        Column("manifest", LONG_BINARY),
    ],
    key="sched_name, instance_name",
)

PY_RATES = Table(
    "py_rates",
    "Rate",
    "The recent starts of an execution group that has a rate limit.",
    QUEUES,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("line", BIG_INTEGER, required=True),
        Column("starts", LONG_TEXT),
        Column("expires", BIG_INTEGER),
    ],
    key="sched_name, line",
)

PY_RESULTS = Table(
    "py_results",
    "StoredResult",
    "How a job ended; or, without a result, the key under which it goes on.",
    RESULTS,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("result_id", open_text(140), required=True),
        Column("result", INTEGER),
        Column("ending", INTEGER),
        Column("ended_time", BIG_INTEGER),
        Column("entry_id", open_text(140)),
        Column("error_message", MESSAGE),
        Column("job_class_name", open_text(250)),
        Column("return_value", LONG_BINARY),
        Column("trigger_name", NAME),
        Column("trigger_group", NAME),
    ],
    key="sched_name, result_id",
    indexes=[Index("py_r_time", "sched_name, ended_time", RESULTS)],
)

PY_PARENTS = Table(
    "py_parents",
    "FanInParent",
    "A fan-in's head, which has the total, and each of its parents that has not succeeded.",
    RESULTS,
    columns=[
        Column("sched_name", SCHEDULER, required=True),
        Column("entry_id", open_text(140), required=True),
        Column("fan_in_id", open_text(140), required=True),
        Column("ending", INTEGER, required=True),
        Column("total", INTEGER),
        Column("trigger_name", NAME),
        Column("trigger_group", NAME),
        Column("failure_id", open_text(140)),
    ],
    key="sched_name, entry_id",
    indexes=[
        Index("py_p_fan_in", "sched_name, fan_in_id, ending", RESULTS),
        Index("py_p_trigger", "sched_name, trigger_name, trigger_group", RESULTS),
    ],
)

SOURCE = Source(
    MIGRATIONS,
    [
        JOB_DETAILS,
        TRIGGERS,
        SIMPLE_TRIGGERS,
        CRON_TRIGGERS,
        SIMPROP_TRIGGERS,
        BLOB_TRIGGERS,
        CALENDARS,
        PAUSED_TRIGGER_GRPS,
        PAUSED_JOB_GRPS,
        FIRED_TRIGGERS,
        SCHEDULER_STATE,
        LOCKS,
        EXECUTION_HISTORY,
        MISFIRE_HISTORY,
        JOB_STATUS,
        PY_FAILURES,
        PY_NODES,
        PY_RATES,
        PY_RESULTS,
        PY_PARENTS,
    ],
)
