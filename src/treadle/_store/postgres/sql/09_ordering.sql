-- Which job of an ordered key is first, and how far the order of a limit's jobs is known (A1 to A6).
--
-- A claim starts a job only under its key's lock. No job stays behind for ever, because whoever puts one there or
-- changes a job of the key appends a recheck request, and applying that makes the first job ready.

-- These two repeat the condition and the second column of the index `jobs_ordered`, so that the planner can use it.
CREATE FUNCTION treadle.is_in_order(limit_key text, state treadle.state, token text) RETURNS boolean
LANGUAGE sql IMMUTABLE
RETURN limit_key < ' ' COLLATE "C" AND (state NOT IN ('completed', 'cancelled') OR token NOTNULL);

CREATE FUNCTION treadle.standing(state treadle.state, token text) RETURNS integer LANGUAGE sql IMMUTABLE
RETURN CASE WHEN token IS NOT NULL THEN 0 WHEN state = 'dead' THEN 2 ELSE 1 END;

CREATE FUNCTION treadle.is_ordered(key text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN starts_with(key COLLATE "C", E'\36') AND NOT starts_with(key COLLATE "C", E'\36\37');

CREATE FUNCTION treadle.first_under(key text) RETURNS TABLE (id uuid, seq bigint, run_at float8, state treadle.state)
LANGUAGE sql STABLE AS $$
    SELECT id, seq, run_at, state FROM (
        (
            SELECT id, seq, run_at, state, token IS NULL AS is_free FROM treadle.jobs
            WHERE treadle.is_in_order(limit_key, state, token) AND limit_key = key COLLATE "C"
                AND treadle.standing(state, token) < 2
            ORDER BY treadle.standing(state, token), seq LIMIT 1
        ) UNION ALL SELECT id, seq, run_at, state, true FROM (
            SELECT id, seq, run_at, state, task FROM treadle.jobs
            WHERE treadle.is_in_order(limit_key, state, token) AND limit_key = key COLLATE "C"
                AND treadle.standing(state, token) = 2
            ORDER BY seq LIMIT 1
        ) AS dead WHERE (SELECT skip_dead FROM treadle.limits WHERE task = dead.task) IS NOT true
    ) AS either ORDER BY is_free, seq LIMIT 1
$$;

-- The first of a task's unfinished jobs that have its provisional key, among the claimed ones and among the others.
CREATE FUNCTION treadle.unkeyed(name text, most integer) RETURNS TABLE (id uuid, seq bigint) LANGUAGE sql STABLE AS $$
    SELECT job.* FROM (VALUES (0), (1)) AS wanted (standing), LATERAL (
        SELECT id, seq FROM treadle.jobs
        WHERE treadle.is_in_order(limit_key, state, token) AND limit_key = E'\36\37' || name COLLATE "C"
            AND treadle.standing(state, token) = wanted.standing AND finished_at IS NULL
        ORDER BY seq LIMIT most
    ) AS job
$$;

-- The key under which a new job is stored (A4).
CREATE FUNCTION treadle.key_to_store(limited text, tenant text, key text, ordered_by text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT E'\36\37' || task FROM treadle.limits AS rule
        WHERE task = limited COLLATE "C" AND ordered
            AND (treadle.key_under(rule, tenant, key) IS NULL OR ordered_by <> coalesce("by", ''))
    ), key);
END $$;

-- For each task whose limit has jobs that may not start yet, the last position up to which they may (A5, A6).
CREATE FUNCTION treadle.last_in_order() RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
    RETURN jsonb_object_agg(task, last) FROM (
        SELECT task, min(
            CASE WHEN rekey IS NOT NULL THEN 0 ELSE (SELECT min(seq) FROM treadle.unkeyed(task, 1)) END
        ) OVER (PARTITION BY name) AS last
        FROM treadle.limits WHERE ordered
    ) AS rule WHERE last IS NOT NULL;
END $$;

-- Make the first job of each of these keys ready, if it is behind (A3), and return the keys for which it was. Those
-- that are `locked` have to be tried again, because another transaction has that job's entry and may yet roll back.
CREATE FUNCTION treadle.advance(keys text[], OUT advanced text[], OUT locked text[]) LANGUAGE plpgsql AS $$
DECLARE
    places tid[];
BEGIN
    SELECT array_agg(place) FILTER (WHERE place IS NOT NULL), array_agg(key) FILTER (WHERE place IS NOT NULL),
        array_agg(key) FILTER (WHERE place IS NULL AND (
            SELECT true FROM treadle.entries WHERE list = 'behind' AND run_at = first.run_at AND seq = first.seq
        ))
    INTO places, advanced, locked
    FROM unnest(keys) AS key CROSS JOIN treadle.first_under(key) AS first LEFT JOIN LATERAL (
        SELECT ctid FROM treadle.entries WHERE list = 'behind' AND run_at = first.run_at AND seq = first.seq
        FOR UPDATE SKIP LOCKED
    ) AS entry (place) ON true;
    PERFORM treadle.make_ready(places) WHERE places IS NOT NULL;
END $$;

-- Claims under these keys have ended. An ordered key whose next job is behind needs no request: whoever changes that
-- job now has to wait for its entry, and so sees this transaction's work. That keeps a drain clear of the keys' locks.
CREATE FUNCTION treadle.free_keys(keys text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ordered text[] := ARRAY(SELECT DISTINCT key FROM unnest(keys) AS key WHERE treadle.is_ordered(key));
    advanced text[] := CASE WHEN ordered <> '{}' THEN (treadle.advance(ordered)).advanced END;
BEGIN
    INSERT INTO treadle.recheck_requests (limit_key) SELECT unnest(keys) EXCEPT SELECT key FROM unnest(advanced) AS key
    WHERE (SELECT true FROM treadle.waitlists WHERE limit_key = key LIMIT 1) IS NULL;
END $$;

-- Of the locked entries that a claim was offered, take off their lists those of ordered keys that may not start, and
-- return the others. A job that is seen to be first was committed after any earlier one of its key, so the statements
-- look in this order: at the locks, at the jobs whose keys are not known, and at those of the key.
CREATE FUNCTION treadle.sort_out_ordered(
    INOUT offered tid[], request treadle.request, OUT removed integer, OUT skipped integer
) LANGUAGE plpgsql AS $$
DECLARE
    locks boolean[] := ARRAY(
        SELECT CASE WHEN task = ANY (request.ordered_tasks) AND treadle.is_ordered(limit_key)
            THEN treadle.try_lock('treadle.waitlists', limit_key) END
        FROM unnest(offered) AS place JOIN treadle.entries ON ctid = place
    );
    last jsonb := treadle.last_in_order();
    places tid[];
    behind uuid[];
    set_aside uuid[];
BEGIN
    SELECT coalesce(array_agg(place) FILTER (WHERE fate = 'ready'), '{}'), count(*) FILTER (WHERE fate = 'skipped'),
        array_agg(place) FILTER (WHERE fate IN ('behind', 'aside')),
        array_agg(id) FILTER (WHERE fate = 'behind'), array_agg(id) FILTER (WHERE fate = 'aside')
    INTO offered, skipped, places, behind, set_aside FROM (
        -- A job gets a new entry only under the lock on its row. Whoever else has that lock is about to remove the old
        -- entry, and would miss the new one.
        SELECT place, id, CASE
            WHEN fate IN ('ready', 'skipped') THEN fate
            WHEN (SELECT true FROM treadle.jobs WHERE id = sorted.id FOR NO KEY UPDATE SKIP LOCKED) THEN fate
            ELSE coalesce((SELECT 'skipped' FROM treadle.jobs WHERE id = sorted.id), fate)
        END AS fate FROM (
            SELECT place, entry.id, CASE
                WHEN has_lock IS NULL THEN 'ready'
                WHEN NOT has_lock THEN 'skipped'
                WHEN entry.id <> (SELECT id FROM treadle.first_under(limit_key)) THEN 'behind'
                WHEN seq > (last -> task)::bigint THEN 'aside'
                ELSE 'ready'
            END AS fate
            FROM unnest(offered, locks) AS each (place, has_lock) JOIN treadle.entries AS entry ON ctid = place OFFSET 0
        ) AS sorted OFFSET 0
    ) AS job;
    removed := coalesce(cardinality(places), 0);
    PERFORM treadle.remove_entries(places), treadle.add_entries(behind, 'behind'),
        treadle.add_entries(set_aside, 'aside')
    WHERE removed > 0;
END $$;
