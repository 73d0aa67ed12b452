-- The schema treadle stands for the namespace, here and in every statement.

CREATE TABLE treadle.meta (
    format integer NOT NULL,
    oldest_release text NOT NULL,
    clock_shift float8 NOT NULL,
    id uuid NOT NULL  -- Tells this store from its namesake in another database.
);
INSERT INTO treadle.meta VALUES (0, '0.1.0', 0, gen_random_uuid());

CREATE TYPE treadle.state AS ENUM (
    'scheduled', 'blocked', 'pending', 'running', 'retry', 'completed', 'cancelled', 'dead'
);

-- Where a job waits, as a path. The last part of a ready or parked lane sorts the highest priority first. Written out
-- in the column, it would be parsed anew by every statement that writes a job.
CREATE FUNCTION treadle.lane(state treadle.state, parked_on text, queue text, tenant text, priority integer)
RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF state = 'pending' THEN
        RETURN coalesce(E'parked\1' || parked_on || E'\1' || queue, E'ready\1' || queue || E'\1' || tenant)
            || E'\1' || (200 - priority)::text;
    END IF;
    RETURN CASE WHEN state IN ('scheduled', 'retry') THEN 'future' END;
END $$;

CREATE TABLE treadle.jobs (
    seq bigint NOT NULL,
    moved_by xid8 NOT NULL DEFAULT pg_current_xact_id(),  -- What put the job in its lane, or claimed it.
    created_at float8 NOT NULL,
    run_at float8 NOT NULL,
    state treadle.state NOT NULL,
    priority integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    interruptions integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    holdable boolean NOT NULL,
    revoked boolean NOT NULL DEFAULT false,  -- Of the latest claim. It outlasts the claim, for RETURNING to see.

    id text COLLATE "C" PRIMARY KEY WITH (fillfactor = 33),  -- With room for a job's claimed and settled rows.
    queue text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    parked_on text COLLATE "C",  -- What a pending job waits for outside the ready lanes: 'task:' and a task's name.

    worker text COLLATE "C",
    token text COLLATE "C",
    started_at float8,
    finished_at float8,
    expires_at float8,

    lane text COLLATE "C" GENERATED ALWAYS AS (
        CASE WHEN worker IS NULL AND finished_at IS NULL
        THEN treadle.lane(state, parked_on, queue, tenant, priority) END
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
CREATE INDEX jobs_prunable ON treadle.jobs (finished_at) WHERE state IN ('completed', 'cancelled');
CREATE INDEX jobs_listing ON treadle.jobs (state, queue, task, seq) WHERE worker IS NULL;
CREATE INDEX jobs_by_tenant ON treadle.jobs (tenant, state, seq) WHERE tenant <> 'default' AND worker IS NULL;
CREATE INDEX jobs_by_group ON treadle.jobs (group_name, state, seq) WHERE group_name IS NOT NULL AND worker IS NULL;
CREATE UNIQUE INDEX jobs_idempotent ON treadle.jobs (idempotency_digest) WHERE idempotency_digest IS NOT NULL;
CREATE UNIQUE INDEX jobs_unique ON treadle.jobs (unique_digest) WHERE unique_digest IS NOT NULL;

CREATE TABLE treadle.workers (
    id text COLLATE "C" PRIMARY KEY,
    started_at float8 NOT NULL,
    seen_at float8 NOT NULL,
    lease_ends_at float8 NOT NULL,
    profile bytea NOT NULL
);

CREATE TABLE treadle.paused (queue text COLLATE "C" PRIMARY KEY);

-- Writers only append deltas, so none waits for another's count. The sweep folds them into the totals.
CREATE TABLE treadle.count_totals (
    tenant text COLLATE "C",
    queue text COLLATE "C",
    task text COLLATE "C",
    state treadle.state,
    jobs bigint NOT NULL,
    PRIMARY KEY (tenant, queue, task, state)
);
CREATE TABLE treadle.count_deltas (LIKE treadle.count_totals) WITH (autovacuum_vacuum_scale_factor = 0);
CREATE VIEW treadle.counts AS TABLE treadle.count_totals UNION ALL TABLE treadle.count_deltas;

-- Triggers keep the counts, so that no statement can forget to, not even one typed by hand.
CREATE FUNCTION treadle.count_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE TG_OP
    WHEN 'INSERT' THEN
        INSERT INTO treadle.count_deltas SELECT tenant, queue, task, state, count(*) FROM added GROUP BY 1, 2, 3, 4;
    WHEN 'DELETE' THEN
        INSERT INTO treadle.count_deltas SELECT tenant, queue, task, state, -count(*) FROM removed GROUP BY 1, 2, 3, 4;
    WHEN 'UPDATE' THEN
        INSERT INTO treadle.count_deltas
        SELECT tenant, queue, task, state, sum(change) FROM (
            SELECT tenant, queue, task, state, 1 AS change FROM added
            UNION ALL SELECT tenant, queue, task, state, -1 FROM removed
        ) AS changes
        GROUP BY 1, 2, 3, 4 HAVING sum(change) <> 0;
    WHEN 'TRUNCATE' THEN
        TRUNCATE treadle.count_totals, treadle.count_deltas;
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER count_inserts AFTER INSERT ON treadle.jobs
    REFERENCING NEW TABLE AS added EXECUTE FUNCTION treadle.count_changes();
CREATE TRIGGER count_deletes AFTER DELETE ON treadle.jobs
    REFERENCING OLD TABLE AS removed EXECUTE FUNCTION treadle.count_changes();
CREATE TRIGGER count_updates AFTER UPDATE ON treadle.jobs
    REFERENCING OLD TABLE AS removed NEW TABLE AS added EXECUTE FUNCTION treadle.count_changes();
CREATE TRIGGER count_truncates AFTER TRUNCATE ON treadle.jobs EXECUTE FUNCTION treadle.count_changes();
