-- What operators do to jobs. Each returns how many of the jobs were in one of the states.

CREATE FUNCTION treadle.cancel(ids text[], states text[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now float8 := treadle.now();
    changed bigint;
BEGIN
    PERFORM treadle.lock_jobs(ids);
    UPDATE treadle.jobs SET state = 'cancelled', finished_at = now, spared_at = NULL, error = NULL, cause = NULL,
        cause_hash = 0, unique_digest = NULL, parked_on = NULL, revoked = worker IS NOT NULL
    WHERE id = ANY (ids) AND state::text = ANY (states);
    GET DIAGNOSTICS changed = ROW_COUNT;
    RETURN changed;
END $$;

CREATE FUNCTION treadle.retry(ids text[], states text[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    now float8 := treadle.now();
    changed bigint;
BEGIN
    PERFORM treadle.lock_jobs(ids);
    WITH retried AS (
        UPDATE treadle.jobs SET
            state = CASE WHEN waits_at IS NULL THEN 'pending'::treadle.state ELSE 'blocked' END,
            run_at = now,
            failures = CASE WHEN finished_at IS NULL THEN failures ELSE 0 END,
            interruptions = CASE WHEN finished_at IS NULL THEN interruptions ELSE 0 END,
            crashes = CASE WHEN finished_at IS NULL THEN crashes ELSE 0 END,
            error = CASE WHEN finished_at IS NULL THEN error END,
            expires_at = CASE WHEN finished_at IS NULL THEN expires_at END,
            finished_at = NULL, spared_at = NULL, cause = NULL, cause_hash = 0, moved_by = DEFAULT
        WHERE id = ANY (ids) AND state::text = ANY (states) RETURNING id, waits_at
    ), reviewed AS (
        INSERT INTO treadle.reviews SELECT upstream, seq, seq FROM treadle.edges
        WHERE dependent = ANY (ARRAY(SELECT id FROM retried WHERE waits_at IS NOT NULL))
    )
    SELECT count(*) INTO changed FROM retried;
    RETURN changed;
END $$;

CREATE FUNCTION treadle.delete(ids text[], states text[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    changed bigint;
BEGIN
    PERFORM treadle.lock_jobs(ids);
    DELETE FROM treadle.jobs WHERE id = ANY (ids) AND state::text = ANY (states);
    GET DIAGNOSTICS changed = ROW_COUNT;
    RETURN changed;
END $$;

CREATE FUNCTION treadle.set_tenant(tenant text, settings jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO treadle.tenants AS old
    SELECT * FROM jsonb_populate_record(NULL::treadle.tenants, settings || jsonb_build_object('name', tenant))
    ON CONFLICT (name) DO UPDATE SET (weight, max_concurrent, max_per_minute, max_pending) = (
        SELECT weight, max_concurrent, max_per_minute, max_pending FROM jsonb_populate_record(old, settings)
    );
    DELETE FROM treadle.tenants
    WHERE name = tenant COLLATE "C" AND coalesce(weight, max_concurrent, max_per_minute, max_pending) IS NULL;
END $$;
