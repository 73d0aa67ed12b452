-- Dependencies.
--
-- Whatever may matter to a dependent appends a review, and `follow_up` works them off without waiting for a lock. The
-- end of an upstream job appends one for the edges that it can see. A new edge appends its own, which is looked at
-- under a lock on the upstream job: so either that has ended and is seen, or its end comes later and sees the edge.

CREATE TABLE treadle.edges (
    dependent text COLLATE "C",
    position integer,
    upstream text COLLATE "C" NOT NULL,
    seq bigint NOT NULL,  -- The dependent's.
    PRIMARY KEY (dependent, position)
);
CREATE INDEX edges_by_upstream ON treadle.edges (upstream, seq);

-- Of the edges from one upstream job to the dependents in a range.
CREATE TABLE treadle.reviews (
    upstream text COLLATE "C" NOT NULL,
    first_seq bigint NOT NULL DEFAULT 0,
    last_seq bigint NOT NULL DEFAULT 9223372036854775807
) WITH (autovacuum_vacuum_scale_factor = 0);
ALTER TABLE treadle.reviews REPLICA IDENTITY FULL;

CREATE FUNCTION treadle.review_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        DELETE FROM treadle.edges WHERE dependent = ANY (ARRAY(SELECT id FROM ended WHERE allow_failed IS NOT NULL));
    END IF;
    INSERT INTO treadle.reviews SELECT id FROM ended
    WHERE (TG_OP = 'DELETE' OR finished_at IS NOT NULL)
        AND (SELECT true FROM treadle.edges WHERE upstream = ended.id LIMIT 1);
    RETURN NULL;
END $$;
CREATE TRIGGER review_updates AFTER UPDATE ON treadle.jobs
    REFERENCING NEW TABLE AS ended EXECUTE FUNCTION treadle.review_ended();
CREATE TRIGGER review_deletes AFTER DELETE ON treadle.jobs
    REFERENCING OLD TABLE AS ended EXECUTE FUNCTION treadle.review_ended();

-- Insert jobs of which some have upstream jobs, unless one of those is `missing`. `outside` has the upstream jobs that
-- are not earlier in the batch, under the number of their dependent. It raises nothing, since a caller's transaction
-- outlives a refusal.
CREATE FUNCTION treadle.insert_dependents(
    new_jobs json, how_many integer, outside json, notify boolean, enlisted boolean, OUT ids text[], OUT missing text
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    kept text[] := treadle.stand_ins(new_jobs, enlisted);
BEGIN
    -- Pruning cannot see the edges until they are committed. A lock on the rows would hold up their workers too.
    PERFORM pg_advisory_xact_lock_shared(hashtext('treadle.edges'), stripe) FROM (
        SELECT DISTINCT treadle.stripe(upstream)
        FROM json_to_recordset(outside) AS new (after text[]), unnest(after) AS upstream
    ) AS locks (stripe);
    SELECT upstream INTO missing
    FROM json_to_recordset(outside) AS new (number integer, tenant text, after text[]), unnest(after) AS upstream
    WHERE kept[number] IS NULL
        AND new.tenant IS DISTINCT FROM (SELECT tenant FROM treadle.jobs WHERE id = upstream COLLATE "C")
    LIMIT 1;
    IF FOUND THEN
        RETURN;
    END IF;
    ids := treadle.insert_jobs(new_jobs, how_many, notify, NULL, enlisted);
    WITH tied AS (
        INSERT INTO treadle.edges
        SELECT job.id, position, upstream, job.seq
        FROM ROWS FROM (json_to_recordset(new_jobs) AS (id text, after text[]))
                WITH ORDINALITY AS new (id, after, number)
            JOIN treadle.jobs AS job ON job.id = ANY (ARRAY[new.id COLLATE "C"]),
            unnest(after) WITH ORDINALITY AS edge (upstream, position)
        WHERE kept[number] IS NULL AND job.waits_at IS NOT NULL AND job.moved_by = pg_current_xact_id()
        ON CONFLICT DO NOTHING RETURNING upstream, seq
    )
    INSERT INTO treadle.reviews SELECT upstream, seq, seq FROM tied;
END $$;

-- The upstream jobs that a job still waits for. A deleted one has no state.
CREATE FUNCTION treadle.awaited(job text, allow_failed boolean)
RETURNS TABLE ("position" integer, upstream text, state treadle.state) LANGUAGE sql STABLE AS $$
    SELECT position, upstream, fate
    FROM treadle.edges, LATERAL (SELECT (SELECT state FROM treadle.jobs WHERE id = upstream) OFFSET 0) AS its (fate)
    WHERE dependent = job COLLATE "C" AND CASE
        WHEN allow_failed THEN fate NOT IN ('completed', 'cancelled', 'dead') ELSE fate IS DISTINCT FROM 'completed'
    END
$$;

-- Move each of these locked jobs on to the next upstream job that it waits for, or unblock it. Looking on from where it
-- stood keeps a wide fan-in linear. At the end it looks once more from the start, for those that have been retried.
CREATE FUNCTION treadle.move_on(ids text[], now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    unblocked boolean;
BEGIN
    WITH looked AS MATERIALIZED (
        SELECT ctid AS place, coalesce(
            (SELECT position FROM treadle.awaited(id, allow_failed) WHERE position >= waits_at ORDER BY 1 LIMIT 1),
            (SELECT position FROM treadle.awaited(id, allow_failed) WHERE position < waits_at ORDER BY 1 LIMIT 1)
        ) AS next
        FROM treadle.jobs WHERE id = ANY (ids) AND state::text = 'blocked'
    ), moved AS (
        UPDATE treadle.jobs SET waits_at = next, moved_by = DEFAULT,
            state = CASE WHEN next IS NOT NULL THEN state WHEN run_at > now THEN 'scheduled' ELSE 'pending' END,
            run_at = CASE WHEN next IS NULL THEN greatest(run_at, now) ELSE run_at END
        FROM looked WHERE ctid = place AND waits_at IS DISTINCT FROM next RETURNING next
    )
    SELECT bool_or(next IS NULL) INTO unblocked FROM moved;
    RETURN unblocked;
END $$;

-- Work off a batch of reviews. `more` if that was not all.
CREATE FUNCTION treadle.follow_up(now float8, INOUT topics text[], OUT more boolean) LANGUAGE plpgsql AS $$
DECLARE
    budget integer := 1000;
    review record;
    edge record;
    fate treadle.state;
    lenient boolean;
    may_move text[] := '{}';
    cancelled boolean := true;
BEGIN
    WHILE cancelled AND budget > 0 LOOP
        cancelled := false;
        FOR review IN SELECT ctid AS place, * FROM treadle.reviews LIMIT budget FOR UPDATE SKIP LOCKED LOOP
            EXIT WHEN budget <= 0;
            SELECT state INTO fate FROM treadle.jobs WHERE id = review.upstream FOR SHARE SKIP LOCKED;
            IF NOT FOUND THEN
                CONTINUE WHEN EXISTS (SELECT FROM treadle.jobs WHERE id = review.upstream);
            END IF;
            DELETE FROM treadle.reviews WHERE ctid = review.place;
            budget := budget - 1;
            CONTINUE WHEN fate NOT IN ('completed', 'cancelled', 'dead');
            FOR edge IN
                SELECT dependent, seq FROM treadle.edges
                WHERE upstream = review.upstream AND seq BETWEEN review.first_seq AND review.last_seq ORDER BY seq
            LOOP
                IF budget < 0 THEN
                    INSERT INTO treadle.reviews VALUES (review.upstream, edge.seq, review.last_seq);
                    EXIT;
                END IF;
                budget := budget - 1;
                SELECT allow_failed INTO lenient FROM treadle.jobs
                WHERE id = edge.dependent AND state::text = 'blocked' FOR UPDATE SKIP LOCKED;
                IF NOT FOUND THEN
                    INSERT INTO treadle.reviews SELECT review.upstream, edge.seq, edge.seq
                    FROM treadle.jobs WHERE id = edge.dependent AND state::text = 'blocked';
                ELSIF lenient OR fate = 'completed' THEN
                    may_move := may_move || edge.dependent;
                ELSIF fate IS DISTINCT FROM 'dead' THEN
                    UPDATE treadle.jobs SET state = 'cancelled', finished_at = now, unique_digest = NULL,
                        error = 'upstream job ' || review.upstream || ' was cancelled or deleted'
                    WHERE id = edge.dependent;
                    cancelled := true;
                END IF;
            END LOOP;
        END LOOP;
        IF cancelled THEN
            topics := topics || '{results}';
        END IF;
    END LOOP;
    IF may_move <> '{}' AND treadle.move_on(may_move, now) THEN
        topics := topics || '{jobs}';
    END IF;
    more := budget <= 0;
    IF more THEN
        topics := topics || '{jobs}';
    END IF;
END $$;
