-- The schema treadle stands for the namespace, here and in every statement.

CREATE TABLE treadle.meta (
    format integer NOT NULL,
    oldest_release text NOT NULL,
    clock_shift float8 NOT NULL,
    id uuid NOT NULL  -- Tells this store from its namesake in another database.
);
-- Every table without a primary key needs this, or in a database that publishes all its tables no row could change.
ALTER TABLE treadle.meta REPLICA IDENTITY FULL;
INSERT INTO treadle.meta VALUES (0, '0.1.0', 0, gen_random_uuid());

CREATE TYPE treadle.state AS ENUM (
    'scheduled', 'blocked', 'pending', 'running', 'retry', 'completed', 'cancelled', 'dead'
);

-- A key with a queue, a task and a tenant would not fit in an index entry.
CREATE FUNCTION treadle.key_path(limit_key text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN E'limited\1' || left(encode(sha256(convert_to(limit_key, 'UTF8')), 'base64'), 22);
END $$;

CREATE FUNCTION treadle.line(limit_key text, queue text, task text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN treadle.key_path(limit_key) || E'\1' || queue || E'\1' || task;

-- Where a job waits, as a path. The last part of a pending job's lane sorts the highest priority first. Written out in
-- the column, it would be parsed anew by every statement that writes a job.
CREATE FUNCTION treadle.lane(
    state treadle.state, parked_on text, limit_key text, queue text, task text, tenant text, priority integer
) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF state <> 'pending' THEN
        RETURN CASE WHEN state IN ('scheduled', 'retry') THEN 'future' END;
    ELSIF parked_on IS NULL THEN
        RETURN E'ready\1' || queue || E'\1' || tenant || E'\1' || (200 - priority)::text;
    END IF;
    RETURN CASE parked_on WHEN 'limit' THEN treadle.line(limit_key, queue, task)
        ELSE E'unknown\1' || task || E'\1' || queue END || E'\1' || tenant || E'\1' || (200 - priority)::text;
END $$;

CREATE TABLE treadle.jobs (
    seq bigint NOT NULL,
    moved_by xid8 NOT NULL DEFAULT pg_current_xact_id(),  -- What put the job in its lane, or claimed it.
    created_at float8 NOT NULL,
    run_at float8 NOT NULL,
    cause_hash bigint NOT NULL DEFAULT 0,  -- Stands for the cause in indexes, since that can be long.
    state treadle.state NOT NULL,
    priority integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    interruptions integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    holdable boolean NOT NULL,
    submitted boolean NOT NULL DEFAULT false,  -- It came through a server, and so counts against `max_pending`.
    -- Of the latest claim. They outlast it, for RETURNING to see.
    revoked boolean NOT NULL DEFAULT false,
    lent boolean NOT NULL DEFAULT false,
    capped boolean NOT NULL DEFAULT false,  -- By its worker's limit for all tenants.

    id text COLLATE "C" PRIMARY KEY WITH (fillfactor = 33),  -- With room for a job's claimed and settled rows.
    queue text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    parked_on text COLLATE "C",  -- Why a pending job is outside the ready lanes: its 'task' or its 'limit'.

    worker text COLLATE "C",
    token text COLLATE "C",
    started_at float8,
    finished_at float8,
    expires_at float8,
    spared_at float8,  -- Stands for `finished_at` in pruning, once a dependent has needed the job.
    allow_failed boolean,  -- NULL if it has no upstream jobs.
    waits_at integer,  -- The position of an upstream job that it waits for. NULL once it is unblocked.

    lane text COLLATE "C" GENERATED ALWAYS AS (
        CASE WHEN worker IS NULL AND finished_at IS NULL
        THEN treadle.lane(state, parked_on, limit_key, queue, task, tenant, priority) END
    ) STORED,

    retries integer,
    timeout float8,
    idempotency_key text,
    idempotency_digest bytea,
    unique_digest bytea,
    group_name text COLLATE "C",
    parent_id text,
    limit_key text COLLATE "C",
    format text NOT NULL,

    payload bytea NOT NULL,
    meta bytea,
    history bytea,
    result bytea,
    error text,
    cause text,
    progress bytea,
    log bytea
) WITH (
    -- Each job leaves two dead rows, whatever the number of finished jobs that the default threshold grows with.
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000,
    autovacuum_vacuum_cost_limit = 1000, vacuum_index_cleanup = on
);
CREATE SEQUENCE treadle.jobs_seq OWNED BY treadle.jobs.seq;

-- An update writes to every index that its new row is in, so all are partial: a claim writes to one beside the key.
CREATE INDEX jobs_waiting ON treadle.jobs (lane, run_at, seq) WHERE lane IS NOT NULL;
CREATE INDEX jobs_moved ON treadle.jobs (moved_by) WHERE lane IS NOT NULL;
CREATE INDEX jobs_claimed ON treadle.jobs (worker, moved_by) WHERE worker IS NOT NULL;
CREATE INDEX jobs_expiring ON treadle.jobs (expires_at)
    WHERE expires_at IS NOT NULL AND finished_at IS NULL AND worker IS NULL;
CREATE INDEX jobs_prunable ON treadle.jobs (coalesce(spared_at, finished_at)) WHERE state IN ('completed', 'cancelled');
CREATE INDEX jobs_listing ON treadle.jobs (state, queue, task, cause_hash, seq) WHERE worker IS NULL;
CREATE INDEX jobs_by_tenant ON treadle.jobs (tenant, state, seq) WHERE tenant <> 'default' AND worker IS NULL;
CREATE INDEX jobs_by_group ON treadle.jobs (group_name, state, seq) WHERE group_name IS NOT NULL AND worker IS NULL;
CREATE INDEX jobs_by_cause ON treadle.jobs (cause_hash, task, tenant, finished_at) WHERE cause IS NOT NULL;
-- These two say `token` where others say `worker`, so that no plan can take one index for another.
CREATE INDEX jobs_running ON treadle.jobs (tenant, token) WHERE tenant <> 'default' AND token IS NOT NULL;
CREATE INDEX jobs_keyed ON treadle.jobs (limit_key, token)
    WHERE limit_key IS NOT NULL AND parked_on IS NULL AND (token IS NOT NULL OR state = 'pending');
CREATE UNIQUE INDEX jobs_idempotent ON treadle.jobs (idempotency_digest) WHERE idempotency_digest IS NOT NULL;
CREATE UNIQUE INDEX jobs_unique ON treadle.jobs (unique_digest) WHERE unique_digest IS NOT NULL;

CREATE TABLE treadle.workers (
    id text COLLATE "C" PRIMARY KEY,
    started_at float8 NOT NULL,
    seen_at float8 NOT NULL,
    lease_ends_at float8 NOT NULL,
    profile bytea NOT NULL,
    serial bigint NOT NULL DEFAULT -1  -- Of the last totals that it sent.
);

CREATE TABLE treadle.paused (queue text COLLATE "C" PRIMARY KEY);
