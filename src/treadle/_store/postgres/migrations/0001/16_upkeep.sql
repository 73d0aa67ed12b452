-- Delete a batch of finished jobs, and return how many it looked at. Those that a dependent may still need go to the
-- back of the line for ten minutes, or a batch of them would stall all pruning.
CREATE FUNCTION treadle.prune(before float8, most integer) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    old tid[] := ARRAY(
        SELECT ctid FROM treadle.jobs
        WHERE state IN ('completed', 'cancelled') AND coalesce(spared_at, finished_at) <= before AND token IS NULL
        ORDER BY coalesce(spared_at, finished_at) LIMIT most FOR UPDATE SKIP LOCKED
    );
BEGIN
    IF old <> '{}' THEN
        old := ARRAY(SELECT ctid FROM treadle.jobs WHERE ctid = ANY (old) AND treadle.try_lock('treadle.edges', id));
        UPDATE treadle.jobs AS job SET spared_at = before + 600 WHERE ctid = ANY (old) AND (
            SELECT true FROM treadle.edges WHERE upstream = job.id
                AND (SELECT state FROM treadle.jobs WHERE id = dependent) NOT IN ('completed', 'cancelled')
            LIMIT 1
        );
        DELETE FROM treadle.jobs WHERE ctid = ANY (old);
    END IF;
    RETURN cardinality(old);
END $$;

-- Drop a batch of what no longer counts. True if more may be waiting.
CREATE FUNCTION treadle.forget(now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 10000;
    old_spends tid[] := ARRAY(
        SELECT ctid FROM treadle.spends WHERE outdated_at < now ORDER BY outdated_at LIMIT most FOR UPDATE SKIP LOCKED
    );
    old_holds tid[] := ARRAY(SELECT ctid FROM treadle.holds WHERE ends_at < now LIMIT most FOR UPDATE SKIP LOCKED);
    old_figures tid[] := ARRAY(
        SELECT ctid FROM treadle.figures WHERE minute < now - 25 * 3600
        ORDER BY minute LIMIT most FOR UPDATE SKIP LOCKED
    );
BEGIN
    DELETE FROM treadle.spends WHERE ctid = ANY (old_spends);
    DELETE FROM treadle.holds WHERE ctid = ANY (old_holds);
    DELETE FROM treadle.figures WHERE ctid = ANY (old_figures);
    -- Not at once: a claim that began under the lease may yet commit, and is rescued only if its worker is known.
    DELETE FROM treadle.workers WHERE id = ANY (ARRAY(
        SELECT id FROM treadle.workers AS gone
        WHERE lease_ends_at < now - 60 AND (SELECT true FROM treadle.jobs WHERE worker = gone.id LIMIT 1) IS NULL
        FOR UPDATE SKIP LOCKED
    ));
    RETURN most IN (cardinality(old_spends), cardinality(old_holds), cardinality(old_figures));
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
    doubted integer := 0;
BEGIN
    topics := '{}';
    IF expired <> '{}' THEN
        PERFORM treadle.expire(expired, now);
        topics := '{results}';
    END IF;
    SELECT * INTO topics, more FROM treadle.follow_up(now, topics);
    IF EXISTS (SELECT FROM treadle.gates) THEN
        doubted := treadle.doubt_gates(now);
    END IF;
    IF treadle.heed_stirs(now) THEN
        topics := topics || '{jobs}';
    END IF;
    more := most IN (treadle.prune(now - retention, most), cardinality(expired), doubted) OR more;
    more := treadle.forget(now) OR more;
    more := treadle.fold_counts() OR more;
    IF notify THEN
        PERFORM treadle.ring(topics);
    END IF;
END $$;
