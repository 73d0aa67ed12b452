-- What workers report, by column. Nothing is written without the claim's token.

CREATE TYPE treadle.settlements AS (
    id text[], token text[], state text[], history bytea[], failures integer[], interruptions integer[],
    crashes integer[], delay float8[], result bytea[], error text[], progress bytea[]
);
CREATE TYPE treadle.notes AS (
    id text[], token text[], started_at float8[], progress bytea[], log bytea[], lent boolean[]
);
CREATE TYPE treadle.releases AS (id text[], token text[]);

CREATE FUNCTION treadle.note(notes treadle.notes) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.jobs AS job SET
        state = CASE WHEN job.revoked THEN job.state ELSE 'running' END,
        started_at = coalesce(job.started_at, news.started_at),
        progress = coalesce(news.progress, job.progress),
        log = coalesce(news.log, job.log)
    FROM unnest(notes.id, notes.token, notes.started_at, notes.progress, notes.log)
        AS news (id, token, started_at, progress, log)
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
            history = new.history, worker = NULL, token = NULL, started_at = NULL, log = NULL, moved_by = DEFAULT
        FROM (
            SELECT unnest(ends.id), unnest(ends.token), unnest(ends.state)::treadle.state, unnest(ends.history),
                unnest(ends.failures), unnest(ends.interruptions), unnest(ends.crashes), unnest(ends.delay),
                unnest(ends.result), unnest(ends.error), unnest(ends.progress)
        ) AS new (id, token, state, history, failures, interruptions, crashes, delay, result, error, progress)
        WHERE job.id = ANY (ARRAY[new.id]) AND job.token = new.token
        RETURNING job.id, job.revoked, job.finished_at IS NOT NULL AS final
    )
    SELECT array_agg(id) FILTER (WHERE NOT revoked),
        ARRAY[CASE WHEN bool_or(final) THEN 'results' END, CASE WHEN bool_or(NOT final) THEN 'jobs' END]
    INTO accepted, topics FROM settled;

    topics := array_remove(topics, NULL);
    IF cardinality(accepted) IS DISTINCT FROM cardinality(ends.id) THEN
        refused := ARRAY(SELECT unnest(ends.id) EXCEPT SELECT unnest(accepted));
    END IF;
END $$;

-- Each followup is in an array of its own, under the id of the job that it follows.
CREATE FUNCTION treadle.follow_up(followups json, refused text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM treadle.insert_jobs(value, 1, false, NULL) FROM json_each(followups)
    WHERE key <> ALL (coalesce(refused, '{}'));
END $$;

CREATE FUNCTION treadle.release(releases treadle.releases) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.jobs AS job SET
        state = CASE WHEN job.revoked THEN job.state ELSE 'pending' END,
        worker = NULL, token = NULL, started_at = NULL, log = NULL, moved_by = DEFAULT
    FROM unnest(releases.id, releases.token) AS released (id, token)
    WHERE job.id = ANY (ARRAY[released.id]) AND job.token = released.token;
END $$;

-- A procedure, so that it commits before it answers. A function would keep its locks for as long as a paused worker
-- took to read a large answer.
CREATE PROCEDURE treadle.exchange(
    lock_timeout text, notify boolean,
    notes treadle.notes, settlements treadle.settlements, followups json, releases treadle.releases, wanted json,
    INOUT bookmark text,
    INOUT now float8 DEFAULT NULL, INOUT claimed treadle.claimed DEFAULT NULL, INOUT refused text[] DEFAULT NULL,
    INOUT next_due float8 DEFAULT NULL, INOUT topics text[] DEFAULT '{}'
) LANGUAGE plpgsql AS $$
DECLARE
    book treadle.bookmark := bookmark::treadle.bookmark;
    demand treadle.demand := json_populate_record(NULL::treadle.demand, wanted);
    step record;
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
    IF followups IS NOT NULL THEN
        PERFORM treadle.follow_up(followups, refused);
        topics := topics || '{jobs}';
    END IF;
    IF releases.id IS NOT NULL THEN
        PERFORM treadle.release(releases);
        topics := topics || '{jobs}';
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

    IF EXISTS (SELECT FROM treadle.workers WHERE id = demand.worker AND lease_ends_at > now) THEN
        step := treadle.claim(demand, now, book, topics);
        book := step.book;
        topics := step.topics;
        claimed := step.claimed;
        next_due := least(next_due, step.ask_again);
    END IF;

    next_due := nullif(next_due, 'infinity');
    book.made_by := pg_current_xact_id_if_assigned();
    bookmark := book::text;
    IF notify AND topics <> '{}' THEN
        PERFORM treadle.ring(topics);
    END IF;
    COMMIT;
END $$;
