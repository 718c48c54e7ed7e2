, misfires AS (
    INSERT INTO {misfire_history} (
        sched_name, entry_id, instance_name, trigger_name, trigger_group, job_name, job_group,
        misfire_time, sched_time, reason
    )
    SELECT CAST(:sched_name AS text), entry_id, CAST(:node AS text), trigger_name, trigger_group,
        job_name, job_group, CAST(:now AS bigint), prev_fire_time, 0
    FROM moved WHERE prev_fire_time < CAST(:late AS bigint)
)
