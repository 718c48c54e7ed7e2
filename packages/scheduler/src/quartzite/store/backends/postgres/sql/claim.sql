-- Fires due triggers up to the first that is not a plain one-off. The first row back is a summary in
-- JSON, and the others are the firings, in order. An idle node spends most of a claim on setting up
-- this plan, so each further subquery delays every job's start.
WITH due AS MATERIALIZED (
    SELECT tableoid, ctid, job_name, job_group, priority, next_fire_time, trigger_name,
        -- octet_length does not read a large value, as the search for marks does.
        CASE WHEN octet_length(job_data) > CAST(CAST(:small AS text) AS bigint) THEN false ELSE
            trigger_type = 'SIMPLE' AND {no_options} AND priority IS NOT NULL AND py_line IS NULL
            AND end_time IS NULL AND prev_fire_time IS NULL AND misfire_orig_fire_time IS NULL
            AND (:any_group OR (:no_group AND execution_group IS NULL))
            -- Of our marks, only that of a continuation's parent makes no difference here.
            AND (
                coalesce(position('QUARTZITE_' IN job_data), 0) = 0
                OR encode(job_data, 'escape') !~ 'QUARTZITE_(?!AWAITED")'
            )
            AND trigger_group NOT IN (
                SELECT trigger_group FROM {paused_trigger_grps}
                WHERE sched_name = CAST(:sched_name AS text)
            )
            AND 0 = (
                SELECT repeat_count FROM {simple_triggers} AS simple
                WHERE simple.sched_name = locked.sched_name
                    AND simple.trigger_name = locked.trigger_name
                    AND simple.trigger_group = locked.trigger_group
            )
        END AS plain
    FROM (
        {due} LIMIT CAST(:limit AS bigint){unless_rivalled} FOR NO KEY UPDATE SKIP LOCKED
    ) AS locked
),
jobs AS MATERIALIZED (
    SELECT job.* FROM (SELECT DISTINCT job_name, job_group FROM due) AS wanted, LATERAL (
        SELECT job_name, job_group, job_class_name, job_data,
            CAST(CAST(CAST(:recovers AS text) AS jsonb) ->> job_class_name AS boolean) AS recovers
        FROM {job_details}
        WHERE sched_name = CAST(:sched_name AS text)
            AND job_name = wanted.job_name AND job_group = wanted.job_group
            AND is_durable AND NOT is_nonconcurrent
            AND coalesce(octet_length(job_data), 0) <= CAST(CAST(:small AS text) AS bigint)
            AND NOT EXISTS (
                SELECT FROM {paused_job_grps}
                WHERE sched_name = CAST(:sched_name AS text) AND job_group = wanted.job_group
            ) AND NOT EXISTS (
                SELECT FROM {paused_trigger_grps}
                WHERE sched_name = CAST(:sched_name AS text) AND trigger_group = '{all_groups}'
            )
        LIMIT 1
    ) AS job
),
moved AS (
    UPDATE {triggers} AS t
    SET trigger_state = 'COMPLETE', prev_fire_time = t.next_fire_time, next_fire_time = NULL,
        -- Naming an index's column stops the server from searching its full pages for dead versions,
        -- which rows that are about to be deleted gain nothing from. Naming one of the primary key's
        -- would make a row trigger wait for a key-share lock.
        job_name = t.job_name, calendar_name = t.calendar_name
    FROM (
        -- What a crash would lose is claimed only to start at once.
        SELECT due.tableoid, due.ctid, recovers, row_number() OVER so_far AS number,
            bool_and((
                plain AND recovers IS NOT NULL
                AND (recovers OR next_fire_time <= CAST(:now AS bigint))
            ) IS TRUE) OVER so_far AND (
                row_number() OVER so_far <= CAST(:free AS bigint) OR bool_and(recovers) OVER so_far
            ) AS taken
        FROM due LEFT JOIN jobs USING (job_name, job_group)
        WHERE (SELECT count(*) FROM due) <= CAST(:most AS bigint)
        WINDOW so_far AS ({order} ROWS UNBOUNDED PRECEDING)
    ) AS judged
    WHERE taken AND t.ctid = judged.ctid AND t.tableoid = judged.tableoid
        AND t.trigger_state IS NOT DISTINCT FROM 'WAITING'
    RETURNING CAST(:stem AS text) || lpad(to_hex(number), 4, '0') AS entry_id, t.trigger_name,
        t.trigger_group, t.job_name, t.job_group, t.prev_fire_time, t.start_time, t.priority,
        t.job_data, t.execution_group, t.py_queue, t.ctid, recovers
),
fired AS (
    INSERT INTO {fired_triggers} (
        sched_name, entry_id, trigger_name, trigger_group, instance_name, fired_time, sched_time,
        priority, state, job_name, job_group, is_nonconcurrent, requests_recovery, execution_group
    )
    SELECT CAST(:sched_name AS text), entry_id, trigger_name, trigger_group, CAST(:node AS text),
        CAST(:now AS bigint), prev_fire_time, priority, 'EXECUTING', job_name,
        job_group, false, recovers, execution_group
    FROM moved
    RETURNING ctid
)
{record}
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, CAST(json_build_array(
    count(*),
    CASE WHEN count(*) < CAST(:limit AS bigint) THEN ({later} LIMIT 1) END,
    CAST(txid_current_if_assigned() & 4294967295 AS text),
    (SELECT string_agg(CAST(ctid AS text), ' ') FROM fired),
    (SELECT json_agg(json_build_array(
        job_name, job_group, job_class_name, encode(job_data, 'hex')
    )) FROM jobs WHERE recovers IS NOT NULL)
) AS text)
FROM due
UNION ALL
SELECT entry_id, trigger_name, trigger_group, job_name, job_group, prev_fire_time, start_time,
    job_data, execution_group, priority, py_queue, CAST(ctid AS text)
FROM moved
