-- Jobs come as JSON, which every driver can send as text. Bytes are in base64.
CREATE TYPE treadle.new_job AS (
    id text, task text, payload text, format text, queue text, tenant text, priority integer,
    delay float8, at float8, expires_in float8, expires_at float8, retries integer, timeout float8,
    idempotency_key text, unique_key text, "group" text, parent_id text, meta text, holdable boolean,
    limit_key text, after json, allow_failed boolean
);

-- The longest tenant, task and key would not fit in an index entry together. The start depends on the key alone, so
-- that jobs can be found by it.
CREATE FUNCTION treadle.digest(tenant text, task text, key text) RETURNS bytea LANGUAGE sql STABLE
RETURN substr(sha256(convert_to(key, 'UTF8')), 1, 8)
    || substr(sha256(convert_to(tenant || E'\1' || task || E'\1' || key, 'UTF8')), 1, 24);

-- A unique job that stands in for one in a caller's transaction must not start before that ends, or it would miss the
-- caller's rows. The weakest lock keeps claims away from it, and no other enqueue waits for that.
CREATE FUNCTION treadle.stand_ins(new_jobs json, enlisted boolean) RETURNS text[] LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN ARRAY(
        SELECT coalesce(
            (SELECT id FROM treadle.jobs WHERE id = new.id COLLATE "C"),
            (SELECT id FROM treadle.jobs
                WHERE idempotency_digest = treadle.digest(new.tenant, new.task, new.idempotency_key)),
            CASE WHEN enlisted
            THEN (SELECT id FROM treadle.jobs WHERE unique_digest = wanted FOR KEY SHARE)
            ELSE (SELECT id FROM treadle.jobs WHERE unique_digest = wanted) END
        )
        FROM json_populate_recordset(NULL::treadle.new_job, new_jobs) AS new,
            treadle.digest(new.tenant, new.task, new.unique_key) AS wanted
    );
END $$;

-- Returns the ids of the jobs that stand for these, or NULL if each stands for itself. Batches that share keys in
-- different orders can deadlock, and the loser's call is repeated.
CREATE FUNCTION treadle.insert_jobs(
    new_jobs json, how_many integer, notify boolean, lock_timeout text,
    enlisted boolean DEFAULT false, submitted boolean DEFAULT false
) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    now float8 := treadle.now();
    inserted integer;
    ids text[];
    ignored text;  -- Assigning takes a fraction of the time of PERFORM.
BEGIN
    IF lock_timeout IS NOT NULL THEN
        ignored := set_config('lock_timeout', lock_timeout, true);
    END IF;
    IF notify THEN
        ignored := pg_notify('treadle.jobs', '')::text;
    END IF;
    LOOP
        WITH added AS (
            INSERT INTO treadle.jobs (
                seq, id, state, parked_on, waits_at, allow_failed, queue, tenant, task, priority, created_at, run_at,
                expires_at, holdable, submitted, retries, timeout, idempotency_key, idempotency_digest, unique_digest,
                limit_key, group_name, parent_id, format, payload, meta
            )
            SELECT
                seq, id,
                CASE WHEN tied THEN 'blocked'::treadle.state WHEN due > now THEN 'scheduled' ELSE 'pending' END,
                CASE WHEN limit_key IS NULL OR tied OR due > now THEN NULL
                    WHEN treadle.is_taken(limit_key) THEN 'limit' END,
                CASE WHEN tied THEN 1 END, CASE WHEN tied THEN allow_failed END,
                queue, tenant, task, priority, now, due, coalesce(now + expires_in, expires_at),
                holdable, insert_jobs.submitted, retries, timeout, idempotency_key,
                CASE WHEN idempotency_key IS NOT NULL THEN treadle.digest(tenant, task, idempotency_key) END,
                CASE WHEN unique_key IS NOT NULL THEN treadle.digest(tenant, task, unique_key) END,
                limit_key, "group", parent_id, format, decode(payload, 'base64'), decode(meta, 'base64')
            FROM (
                SELECT nextval('treadle.jobs_seq') AS seq, greatest(now + delay, at) AS due,
                    after::text <> '[]' AS tied, *
                FROM json_populate_recordset(NULL::treadle.new_job, new_jobs)
            ) AS new
            ON CONFLICT DO NOTHING RETURNING tenant, queue, task, state, parked_on, limit_key
        ), counted AS (
            INSERT INTO treadle.count_deltas
            SELECT tenant, queue, task, state, 0, count(*), count(*) - count(parked_on),
                count(*) FILTER (WHERE submitted)
            FROM added GROUP BY 1, 2, 3, 4
        ), stirred AS (
            INSERT INTO treadle.stirs SELECT DISTINCT limit_key, queue, task FROM added WHERE parked_on IS NOT NULL
        )
        SELECT count(*) INTO inserted FROM added;

        IF inserted = how_many THEN
            RETURN NULL;
        END IF;
        ids := treadle.stand_ins(new_jobs, enlisted);
        IF array_position(ids, NULL) IS NULL THEN
            RETURN ids;
        END IF;
        -- The job that was in the way has been claimed or deleted since.
    END LOOP;
END $$;

-- Jobs that are due now and have no key, by column. Reading JSON is a third of the cost of `insert_jobs`.
CREATE TYPE treadle.plain_jobs AS (
    id text[], queue text[], tenant text[], task text[], priority integer[], holdable boolean[], retries integer[],
    timeout float8[], group_name text[], parent_id text[], format text[], payload bytea[], meta bytea[]
);

CREATE FUNCTION treadle.insert_plain(new treadle.plain_jobs, notify boolean, lock_timeout text)
RETURNS boolean LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now float8 := treadle.now();
    ignored text := set_config('lock_timeout', lock_timeout, true);
BEGIN
    IF notify THEN
        ignored := pg_notify('treadle.jobs', '')::text;
    END IF;
    WITH added AS (
        INSERT INTO treadle.jobs (
            seq, state, created_at, run_at,
            id, queue, tenant, task, priority, holdable, retries, timeout, group_name, parent_id, format, payload, meta
        )
        SELECT nextval('treadle.jobs_seq'), 'pending', now, now,
            unnest(new.id), unnest(new.queue), unnest(new.tenant), unnest(new.task), unnest(new.priority),
            unnest(new.holdable), unnest(new.retries), unnest(new.timeout), unnest(new.group_name),
            unnest(new.parent_id), unnest(new.format), unnest(new.payload), unnest(new.meta)
        ON CONFLICT (id) DO NOTHING RETURNING tenant, queue, task
    )
    INSERT INTO treadle.count_deltas SELECT *, 'pending', 0, count(*), count(*), 0 FROM added GROUP BY 1, 2, 3;
    RETURN true;
END $$;
