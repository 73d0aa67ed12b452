-- What workers report, by column. Nothing is written without the claim's token.

CREATE TYPE treadle.settlements AS (
    id text[], token text[], state text[], history bytea[], failures integer[], interruptions integer[],
    crashes integer[], delay float8[], result bytea[], error text[], progress bytea[], cause text[]
);
CREATE TYPE treadle.notes AS (
    id text[], token text[], started_at float8[], progress bytea[], log bytea[], lent boolean[]
);
CREATE TYPE treadle.releases AS (id text[], token text[], limit_key text[]);
-- What few settlements carry, beside the id of their job.
CREATE TYPE treadle.sequel AS (id text, hold float8, followup json);

CREATE FUNCTION treadle.note(notes treadle.notes) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.jobs AS job SET
        state = CASE WHEN job.revoked THEN job.state ELSE 'running' END,
        started_at = coalesce(job.started_at, news.started_at),
        progress = coalesce(news.progress, job.progress),
        log = coalesce(news.log, job.log),
        lent = news.lent
    FROM unnest(notes.id, notes.token, notes.started_at, notes.progress, notes.log, notes.lent)
        AS news (id, token, started_at, progress, log, lent)
    WHERE job.id = ANY (ARRAY[news.id]) AND job.token = news.token;
END $$;

-- The settlements come in order of id. Of one for a revoked claim only the history is stored.
CREATE FUNCTION treadle.settle(ends treadle.settlements, now float8, OUT refused text[], OUT topics text[])
LANGUAGE plpgsql AS $$
DECLARE
    accepted text[];
BEGIN
    WITH settled AS (
        UPDATE treadle.jobs AS job SET
            state = CASE WHEN job.revoked THEN job.state ELSE new.state END,
            failures = CASE WHEN job.revoked THEN job.failures ELSE new.failures END,
            interruptions = CASE WHEN job.revoked THEN job.interruptions ELSE new.interruptions END,
            crashes = CASE WHEN job.revoked THEN job.crashes ELSE new.crashes END,
            result = CASE WHEN job.revoked THEN job.result ELSE new.result END,
            error = CASE WHEN job.revoked THEN job.error ELSE new.error END,
            progress = CASE WHEN job.revoked OR new.progress IS NULL THEN job.progress ELSE new.progress END,
            run_at = CASE WHEN job.revoked OR new.delay IS NULL THEN job.run_at ELSE now + new.delay END,
            finished_at = CASE
                WHEN job.revoked THEN job.finished_at WHEN new.state IN ('completed', 'cancelled', 'dead') THEN now
            END,
            cause = CASE WHEN NOT job.revoked THEN new.cause END,
            cause_hash = CASE WHEN job.revoked OR new.cause IS NULL THEN 0 ELSE hashtextextended(new.cause, 0) END,
            history = new.history, worker = NULL, token = NULL, started_at = NULL, log = NULL, unique_digest = NULL,
            moved_by = DEFAULT
        FROM (
            SELECT unnest(ends.id), unnest(ends.token), unnest(ends.state)::treadle.state, unnest(ends.history),
                unnest(ends.failures), unnest(ends.interruptions), unnest(ends.crashes), unnest(ends.delay),
                unnest(ends.result), unnest(ends.error), unnest(ends.progress), unnest(ends.cause)
        ) AS new (id, token, state, history, failures, interruptions, crashes, delay, result, error, progress, cause)
        WHERE job.id = ANY (ARRAY[new.id]) AND job.token = new.token
        RETURNING job.id, job.revoked, job.finished_at IS NOT NULL AS final, job.tenant,
            job.limit_key IS NOT NULL OR job.capped AS limited
    )
    SELECT array_agg(id) FILTER (WHERE NOT revoked), ARRAY[
        CASE WHEN bool_or(final) THEN 'results' END,
        CASE WHEN bool_or(NOT final OR limited) OR EXISTS (
            SELECT FROM treadle.tenants
            WHERE name = ANY (ARRAY(SELECT tenant FROM settled)) AND max_concurrent IS NOT NULL
        ) THEN 'jobs' END
    ]
    INTO accepted, topics FROM settled;

    topics := array_remove(topics, NULL);
    IF cardinality(accepted) IS DISTINCT FROM cardinality(ends.id) THEN
        refused := ARRAY(SELECT unnest(ends.id) EXCEPT SELECT unnest(accepted));
    END IF;
END $$;

-- Holds are waited for in order of key, after the jobs.
CREATE FUNCTION treadle.add_sequels(sequels json, refused text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO treadle.holds AS old
    SELECT limit_key, now + max(hold) FROM json_populate_recordset(NULL::treadle.sequel, sequels) AS sequel
        JOIN treadle.jobs AS job ON job.id = ANY (ARRAY[sequel.id])
    WHERE hold IS NOT NULL AND limit_key IS NOT NULL AND sequel.id <> ALL (refused) GROUP BY 1 ORDER BY 1
    ON CONFLICT (limit_key) DO UPDATE SET ends_at = greatest(old.ends_at, excluded.ends_at);
    PERFORM treadle.insert_jobs(json_build_array(followup), 1, false, NULL)
    FROM json_populate_recordset(NULL::treadle.sequel, sequels) WHERE followup IS NOT NULL AND id <> ALL (refused);
END $$;

CREATE FUNCTION treadle.release(releases treadle.releases) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.jobs AS job SET
        state = CASE WHEN job.revoked THEN job.state ELSE 'pending' END,
        limit_key = coalesce(released.limit_key, job.limit_key),
        worker = NULL, token = NULL, started_at = NULL, log = NULL, moved_by = DEFAULT
    FROM unnest(releases.id, releases.token, releases.limit_key) AS released (id, token, limit_key)
    WHERE job.id = ANY (ARRAY[released.id]) AND job.token = released.token;
END $$;

-- A procedure, so that it commits before it answers. A function would keep its locks for as long as a paused worker
-- took to read a large answer.
CREATE PROCEDURE treadle.exchange(
    lock_timeout text, notify boolean,
    notes treadle.notes, settlements treadle.settlements, sequels json, releases treadle.releases, wanted json,
    INOUT bookmark text,
    INOUT now float8 DEFAULT NULL, INOUT claimed treadle.claimed DEFAULT NULL,
    INOUT unkeyed treadle.claimed DEFAULT NULL, INOUT refused text[] DEFAULT NULL,
    INOUT next_due float8 DEFAULT NULL, INOUT topics text[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    book treadle.bookmark := bookmark::treadle.bookmark;
    demand treadle.demand := json_populate_record(NULL::treadle.demand, wanted);
    waiting record;
    step record;
    more boolean;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    PERFORM treadle.pin_plans(lock_timeout), set_config('extra_float_digits', '1', true);
    now := treadle.now();

    IF notes.id IS NOT NULL OR releases.id IS NOT NULL THEN  -- Settlements alone take their locks in order anyway.
        PERFORM treadle.lock_jobs(notes.id || settlements.id || releases.id);
    END IF;
    IF notes.id IS NOT NULL THEN
        PERFORM treadle.note(notes);
    END IF;
    IF settlements.id IS NOT NULL THEN
        SELECT * INTO refused, topics FROM treadle.settle(settlements, now);
    END IF;
    IF true = ANY (notes.lent) THEN
        topics := topics || '{jobs}';
    END IF;
    IF sequels IS NOT NULL THEN
        PERFORM treadle.add_sequels(sequels, coalesce(refused, '{}'), now);
        topics := topics || '{jobs}';
    END IF;
    IF releases.id IS NOT NULL THEN
        PERFORM treadle.release(releases);
        topics := topics || '{jobs}';
    END IF;

    -- From here on nothing waits for a lock.
    SELECT EXISTS (SELECT FROM treadle.reviews) AS reviews, EXISTS (SELECT FROM treadle.stirs) AS stirs,
        EXISTS (SELECT FROM treadle.gates) AS gates,
        EXISTS (SELECT FROM treadle.workers WHERE id = demand.worker AND lease_ends_at > now) AS worker
    INTO waiting;
    IF waiting.reviews THEN
        SELECT * INTO topics, more FROM treadle.follow_up(now, topics);
    END IF;
    IF waiting.stirs THEN
        PERFORM treadle.heed_stirs(now);
    END IF;

    book.marks := treadle.add_mark(coalesce(book.marks, '{}'), 'future', now);
    book := treadle.refresh(book, now);
    next_due := (treadle.mark_of(book.marks, 'future')).run_at;
    IF next_due <= now THEN
        IF treadle.promote(book.marks, now) THEN
            topics := topics || '{jobs}';
            book := treadle.refresh(book, now);
            next_due := (treadle.mark_of(book.marks, 'future')).run_at;
        ELSE
            next_due := now + 0.02;  -- Others have locked all that is due.
        END IF;
    END IF;

    IF waiting.worker THEN
        step := treadle.claim(demand, now, waiting.gates OR waiting.stirs, book, topics);
        book := step.book;
        topics := step.topics;
        claimed := step.claimed;
        unkeyed := step.unkeyed;
        next_due := least(next_due, step.ask_again);
        IF step.expired AND EXISTS (SELECT FROM treadle.reviews) THEN
            more := true;
        END IF;
    END IF;
    IF more THEN
        next_due := now;
    ELSIF waiting.reviews AND EXISTS (SELECT FROM treadle.reviews) THEN
        next_due := least(next_due, now + 0.02);  -- Others have locked the jobs that they are about.
    END IF;

    next_due := nullif(next_due, 'infinity');
    book.made_by := pg_current_xact_id_if_assigned();
    bookmark := book::text;
    IF notify AND topics <> '{}' THEN
        PERFORM treadle.ring(topics);
    END IF;
    COMMIT;
END $$;
