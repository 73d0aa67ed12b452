-- Add a batch of deltas to the totals. True if more wait. Two at once would only queue for the totals' rows.
CREATE FUNCTION treadle.fold_counts() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 20000;
    deltas tid[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('treadle.count_totals', 0)) THEN
        RETURN false;
    END IF;
    deltas := ARRAY(SELECT ctid FROM treadle.count_deltas LIMIT most);
    IF deltas <> '{}' THEN
        WITH folded AS (DELETE FROM treadle.count_deltas WHERE ctid = ANY (deltas) RETURNING *)
        INSERT INTO treadle.count_totals AS total
        SELECT tenant, queue, task, state, sum(jobs) FROM folded GROUP BY 1, 2, 3, 4 HAVING sum(jobs) <> 0
        ON CONFLICT (tenant, queue, task, state) DO UPDATE SET jobs = total.jobs + excluded.jobs;
        DELETE FROM treadle.count_totals WHERE jobs = 0;
    END IF;
    RETURN cardinality(deltas) = most;
END $$;

CREATE FUNCTION treadle.sweep(retention float8, notify boolean, OUT more boolean, OUT topics text[])
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    most CONSTANT integer := 1000;
    now float8 := treadle.now();
    expired tid[] := ARRAY(
        SELECT ctid FROM treadle.jobs WHERE expires_at <= now AND finished_at IS NULL AND worker IS NULL
        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    old tid[];
BEGIN
    topics := '{}';
    IF expired <> '{}' THEN
        PERFORM treadle.expire(expired, now);
        topics := '{results}';
    END IF;

    old := ARRAY(
        SELECT ctid FROM treadle.jobs WHERE state IN ('completed', 'cancelled') AND finished_at <= now - retention
        ORDER BY finished_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    DELETE FROM treadle.jobs WHERE ctid = ANY (old);

    -- Not at once: a claim that began under the lease may yet commit, and is rescued only if its worker is known.
    DELETE FROM treadle.workers WHERE id = ANY (ARRAY(
        SELECT id FROM treadle.workers AS gone
        WHERE lease_ends_at < now - 60 AND (SELECT true FROM treadle.jobs WHERE worker = gone.id LIMIT 1) IS NULL
        FOR UPDATE SKIP LOCKED
    ));

    more := treadle.fold_counts() OR most IN (cardinality(expired), cardinality(old));
    IF notify THEN
        PERFORM treadle.ring(topics);
    END IF;
END $$;
