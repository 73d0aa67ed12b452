-- Copy the next jobs in order of id, with their edges. Ids sort alike as text and as UUIDs.
DO $$
DECLARE
    scale CONSTANT float8 := 2 ^ 64;  -- Format 1 multiplied the expiry of a job that had had an attempt by this.
    last CONSTANT text := coalesce((SELECT id::text FROM treadle.jobs ORDER BY jobs.id DESC LIMIT 1), '');
    ids uuid[];
    waitlisted uuid[];
    others uuid[];
BEGIN
    PERFORM treadle.pin_plans('0');
    WITH old AS MATERIALIZED (
        SELECT ctid AS place, id::uuid, (parked_on = 'limit' AND limit_key IS NOT NULL) IS true AS is_waitlisted
        FROM treadle.old_jobs WHERE id > last COLLATE "C" ORDER BY old_jobs.id LIMIT :most
    ), copied AS (
        INSERT INTO treadle.jobs (
            id, expires_at, claimed_in, revoked, started_at, prefetchable, tenant_limited, awaited_edge,
            seq, created_at, run_at, cause_hash, state, priority, failures, interruptions, crashes, submitted, queue,
            tenant, task, format, worker, token, lent, finished_at, timeout, retries, allow_failed, idempotency_key,
            idempotency_digest, unique_digest, group_name, parent_id, limit_key, payload, meta, history, result, error,
            cause, progress, log
        )
        SELECT old.id, CASE WHEN expires_at >= scale THEN expires_at / scale ELSE expires_at END,
            CASE WHEN worker IS NOT NULL THEN pg_current_xact_id() END, revoked AND worker IS NOT NULL, started_at,
            holdable, capped, waits_at,
            seq, created_at, run_at, cause_hash, state, priority, failures, interruptions, crashes, submitted, queue,
            tenant, task, format, worker, token, lent, finished_at, timeout, retries, allow_failed, idempotency_key,
            idempotency_digest, unique_digest, group_name, parent_id, limit_key, payload, meta, history, result, error,
            cause, progress, log
        FROM old JOIN treadle.old_jobs ON ctid = place
    )
    SELECT array_agg(id), array_agg(id) FILTER (WHERE is_waitlisted), array_agg(id) FILTER (WHERE NOT is_waitlisted)
    INTO ids, waitlisted, others FROM old;

    INSERT INTO treadle.edges (dependent, position, upstream, seq)
    SELECT dependent::uuid, position, upstream::uuid, seq FROM treadle.old_edges
    WHERE dependent > last COLLATE "C" AND dependent <= ids[cardinality(ids)]::text COLLATE "C";
    PERFORM treadle.count_jobs(ids, 1), treadle.add_entries(others), treadle.add_entries(waitlisted, 'limit');
    PERFORM treadle.fold_counts(), set_config('upgrade.copied', cardinality(ids)::text, true);
END $$;
