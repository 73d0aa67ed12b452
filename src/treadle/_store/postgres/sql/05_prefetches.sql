-- Claims that are recorded for a batch of jobs.
--
-- A prefetched job stays pending, so the claim of a plain one leaves its row alone, and its settlement is the first
-- write since its insert. Anything else that concerns such a claim first unpacks it, which moves it to the job's row.

-- Claim the jobs of these locked entries.
CREATE FUNCTION treadle.prefetch(places tid[], request treadle.request, are_lent boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH removed AS (
        DELETE FROM treadle.entries WHERE ctid = ANY (places) RETURNING id, tenant, queue, task
    ), batches AS (
        SELECT tenant, queue, task, count(*) AS jobs, array_agg(id) AS ids FROM removed GROUP BY 1, 2, 3
    ), counted AS (
        INSERT INTO treadle.count_deltas (tenant, queue, task, state, ready)
        SELECT tenant, queue, task, 'pending', -jobs FROM batches
    )
    INSERT INTO treadle.prefetches (token, worker, lent, queue, tenant, jobs, ids)
    SELECT request.token, request.worker, are_lent, queue, tenant, jobs, ids FROM batches;
END $$;

-- With IS TRUE the planner hashes the ids. It would otherwise join them in a nested loop.
CREATE FUNCTION treadle.prefetched(wanted uuid[]) RETURNS TABLE (id uuid, worker text, token text)
LANGUAGE sql STABLE AS $$
    SELECT id, worker, token FROM (SELECT unnest(ids) AS id, worker, token FROM treadle.prefetches) AS claim
    WHERE cardinality(wanted) > 0 AND (id IN (SELECT unnest(wanted))) IS TRUE
$$;

CREATE FUNCTION treadle.lock_prefetches(tokens text[]) RETURNS tid[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT ctid FROM treadle.prefetches WHERE token = ANY (tokens) ORDER BY token, number FOR UPDATE);
END $$;

-- Take these claims out of their batches. For each, return whether it was in one. NULL means that none was.
CREATE FUNCTION treadle.remove_prefetched(job_ids uuid[], tokens text[]) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    places tid[] := treadle.lock_prefetches(tokens);
    removed boolean[];
BEGIN
    IF places = '{}' THEN
        RETURN NULL;
    END IF;
    WITH batch AS MATERIALIZED (
        SELECT ctid AS place, token, ids, ARRAY(
            SELECT id FROM (SELECT unnest(ids)) AS job (id)
            WHERE (id, token) NOT IN (SELECT unnest(job_ids), unnest(tokens))
        ) AS rest
        FROM treadle.prefetches WHERE ctid = ANY (places)
    ), emptied AS (
        DELETE FROM treadle.prefetches USING batch WHERE ctid = place AND rest = '{}'
    ), shortened AS (
        UPDATE treadle.prefetches SET ids = rest, jobs = cardinality(rest) FROM batch
        WHERE ctid = place AND cardinality(rest) BETWEEN 1 AND jobs - 1
    )
    SELECT array_agg((id, token) IN (SELECT unnest(ids), token FROM batch)) INTO removed
    FROM (SELECT unnest(job_ids), unnest(tokens)) AS claim (id, token);
    RETURN removed;
END $$;

-- The caller has locked the batches and the jobs.
CREATE FUNCTION treadle.unpack(job_ids uuid[], tokens text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    owners jsonb := (SELECT jsonb_object_agg(token, worker) FROM treadle.prefetches WHERE token = ANY (tokens));
    lent_ids uuid[];
    removed boolean[];
BEGIN
    IF owners IS NOT NULL THEN
        lent_ids := ARRAY(SELECT unnest(ids) FROM treadle.prefetches WHERE token = ANY (tokens) AND lent);
        removed := treadle.remove_prefetched(job_ids, tokens);
        UPDATE treadle.jobs AS job
        SET worker = owners ->> claim.token, token = claim.token, claimed_in = pg_current_xact_id(),
            lent = job.id IN (SELECT unnest(lent_ids))
        FROM unnest(job_ids, tokens, removed) AS claim (id, token, was_prefetched)
        WHERE was_prefetched AND job.id = ANY (ARRAY[claim.id]) AND job.state::text = 'pending';
    END IF;
END $$;
