-- The prefix treadle_ stands for the namespace, here and in every statement.

CREATE TABLE treadle_meta (
    format INTEGER NOT NULL,
    oldest_release TEXT NOT NULL,
    clock_shift REAL NOT NULL,
    tenant_skipped INTEGER NOT NULL  -- Whether a worker may be idle only because a tenant is at its limit.
);
INSERT INTO treadle_meta VALUES (0, '0.1.0', 0, 0);

-- Large values come last: reading a column walks the overflow pages of those before it.
CREATE TABLE treadle_jobs (
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    queue TEXT NOT NULL,
    tenant TEXT NOT NULL,
    task TEXT NOT NULL,
    priority INTEGER NOT NULL,
    created_at REAL NOT NULL,
    run_at REAL NOT NULL,
    expires_at REAL,
    finished_at REAL,
    holdable INTEGER NOT NULL,
    parked_on TEXT,  -- What a pending job waits for outside the ready index: its 'limit', or a worker for its 'task'.
    submitted INTEGER NOT NULL DEFAULT 0,  -- It counts against its tenant's max_pending.
    tied INTEGER NOT NULL DEFAULT 0,  -- It may be at either end of an edge.
    pinned INTEGER NOT NULL DEFAULT 0,  -- It is old enough to be pruned, but a dependent needs it.

    worker TEXT,
    token TEXT,
    started_at REAL,
    revoked INTEGER NOT NULL DEFAULT 0,
    lent INTEGER NOT NULL DEFAULT 0,

    retries INTEGER,
    timeout REAL,
    failures INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    crashes INTEGER NOT NULL DEFAULT 0,
    idempotency_key TEXT,
    unique_key TEXT,
    group_name TEXT,
    parent_id TEXT,
    limit_key TEXT,
    format TEXT NOT NULL,
    cause TEXT,

    error TEXT,
    progress BLOB,
    log BLOB,
    meta BLOB,
    history BLOB,
    result BLOB,
    payload BLOB NOT NULL
);

-- Every index ends in seq, unwritten. All but the listing are partial, so a job pays only for those that it is in.

-- Lines of pending jobs, for ring.py.
CREATE INDEX treadle_ready ON treadle_jobs (queue, tenant, priority DESC, run_at)
    WHERE state = 'pending' AND worker IS NULL AND parked_on IS NULL;
CREATE INDEX treadle_unknown ON treadle_jobs (task, queue, tenant, priority DESC, run_at) WHERE parked_on = 'task';
CREATE INDEX treadle_keyed ON treadle_jobs (limit_key, task, queue, tenant, priority DESC, run_at)
    WHERE limit_key IS NOT NULL AND state = 'pending' AND worker IS NULL;

-- Claims, and what time brings.
CREATE INDEX treadle_claimed ON treadle_jobs (worker, tenant, lent) WHERE worker IS NOT NULL;
CREATE INDEX treadle_holders ON treadle_jobs (limit_key) WHERE limit_key IS NOT NULL AND worker IS NOT NULL;
CREATE INDEX treadle_future ON treadle_jobs (run_at) WHERE state IN ('scheduled', 'retry');
CREATE INDEX treadle_expiring ON treadle_jobs (expires_at)
    WHERE expires_at IS NOT NULL AND finished_at IS NULL AND worker IS NULL;
CREATE INDEX treadle_prunable ON treadle_jobs (finished_at) WHERE state IN ('completed', 'cancelled') AND NOT pinned;

-- For listing.py.
CREATE INDEX treadle_listing ON treadle_jobs (state, queue, task, tenant = 'default');
CREATE INDEX treadle_by_tenant ON treadle_jobs (tenant, state, queue, task) WHERE tenant != 'default';
CREATE INDEX treadle_by_group ON treadle_jobs (group_name, state, queue, task, tenant) WHERE group_name IS NOT NULL;
CREATE INDEX treadle_by_cause ON treadle_jobs (cause, queue, task, tenant) WHERE cause IS NOT NULL;
CREATE INDEX treadle_deaths ON treadle_jobs (cause, tenant, task, finished_at) WHERE cause IS NOT NULL;

CREATE UNIQUE INDEX treadle_idempotent ON treadle_jobs (idempotency_key, tenant, task)
    WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX treadle_unique ON treadle_jobs (unique_key, tenant, task) WHERE unique_key IS NOT NULL;


-- Counts. Triggers keep them, so that no statement can forget to, not even one typed by hand.

CREATE TABLE treadle_counts (
    tenant TEXT NOT NULL,
    queue TEXT NOT NULL,
    task TEXT NOT NULL,
    state TEXT NOT NULL,
    submitted INTEGER NOT NULL,
    limited INTEGER NOT NULL,  -- Whether they are parked on a limit.
    jobs INTEGER NOT NULL,
    PRIMARY KEY (tenant, state, queue, task, submitted, limited)
) WITHOUT ROWID;

CREATE TRIGGER treadle_count_insert AFTER INSERT ON treadle_jobs BEGIN
    INSERT INTO treadle_counts
        VALUES (new.tenant, new.queue, new.task, new.state, new.submitted, new.parked_on IS 'limit', 1)
        ON CONFLICT (tenant, state, queue, task, submitted, limited) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER treadle_count_update AFTER UPDATE OF tenant, queue, task, state, submitted, parked_on ON treadle_jobs
BEGIN
    UPDATE treadle_counts SET jobs = jobs - 1
        WHERE tenant = old.tenant AND state = old.state AND queue = old.queue AND task = old.task
        AND submitted = old.submitted AND limited = (old.parked_on IS 'limit');
    INSERT INTO treadle_counts
        VALUES (new.tenant, new.queue, new.task, new.state, new.submitted, new.parked_on IS 'limit', 1)
        ON CONFLICT (tenant, state, queue, task, submitted, limited) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER treadle_count_delete AFTER DELETE ON treadle_jobs BEGIN
    UPDATE treadle_counts SET jobs = jobs - 1
        WHERE tenant = old.tenant AND state = old.state AND queue = old.queue AND task = old.task
        AND submitted = old.submitted AND limited = (old.parked_on IS 'limit');
END;

CREATE TABLE treadle_causes (
    tenant TEXT NOT NULL,
    task TEXT NOT NULL,
    cause TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (tenant, task, cause)
) WITHOUT ROWID;

CREATE TRIGGER treadle_cause_update AFTER UPDATE OF tenant, task, cause ON treadle_jobs
WHEN old.cause IS NOT NULL OR new.cause IS NOT NULL BEGIN
    UPDATE treadle_causes SET jobs = jobs - 1 WHERE tenant = old.tenant AND task = old.task AND cause = old.cause;
    DELETE FROM treadle_causes WHERE tenant = old.tenant AND task = old.task AND cause = old.cause AND jobs = 0;
    INSERT INTO treadle_causes SELECT new.tenant, new.task, new.cause, 1 WHERE new.cause IS NOT NULL
        ON CONFLICT (tenant, task, cause) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER treadle_cause_delete AFTER DELETE ON treadle_jobs WHEN old.cause IS NOT NULL BEGIN
    UPDATE treadle_causes SET jobs = jobs - 1 WHERE tenant = old.tenant AND task = old.task AND cause = old.cause;
    DELETE FROM treadle_causes WHERE tenant = old.tenant AND task = old.task AND cause = old.cause AND jobs = 0;
END;


-- Limits. lanes.py has the argument.

CREATE TABLE treadle_lanes (
    seq INTEGER PRIMARY KEY,
    limit_key TEXT NOT NULL,
    task TEXT NOT NULL,
    queue TEXT NOT NULL,
    look_at REAL,  -- From when claims should look whether the key has room.
    rule TEXT,  -- The one under which it last had none.
    turn_of TEXT NOT NULL DEFAULT '',
    turn_left INTEGER NOT NULL DEFAULT 0,
    UNIQUE (limit_key, task, queue)
);
CREATE INDEX treadle_lanes_by_task ON treadle_lanes (task, queue, look_at);
CREATE INDEX treadle_lanes_by_rule ON treadle_lanes (task, queue, rule) WHERE rule IS NOT NULL;
CREATE INDEX treadle_lanes_by_time ON treadle_lanes (look_at) WHERE look_at IS NOT NULL;

CREATE TRIGGER treadle_lane_park AFTER UPDATE OF parked_on ON treadle_jobs
WHEN new.parked_on = 'limit' AND new.limit_key IS NOT NULL BEGIN
    INSERT OR IGNORE INTO treadle_lanes (limit_key, task, queue, look_at)
        VALUES (new.limit_key, new.task, new.queue, new.run_at);
END;

-- A claim has ended, or a job has left its lane.
CREATE TRIGGER treadle_lane_update AFTER UPDATE OF worker, finished_at, limit_key ON treadle_jobs
WHEN old.limit_key IS NOT NULL AND (old.worker IS NOT NULL OR old.state = 'pending') BEGIN
    UPDATE treadle_lanes SET look_at = 0 WHERE limit_key = old.limit_key AND look_at IS NOT 0;
    DELETE FROM treadle_lanes WHERE limit_key = old.limit_key AND task = old.task AND queue = old.queue AND NOT EXISTS (
        SELECT 1 FROM treadle_jobs INDEXED BY treadle_keyed
        WHERE limit_key = old.limit_key AND task = old.task AND queue = old.queue AND state = 'pending' AND worker IS NULL
    );
END;

CREATE TRIGGER treadle_lane_delete AFTER DELETE ON treadle_jobs
WHEN old.limit_key IS NOT NULL AND (old.worker IS NOT NULL OR old.state = 'pending') BEGIN
    UPDATE treadle_lanes SET look_at = 0 WHERE limit_key = old.limit_key AND look_at IS NOT 0;
    DELETE FROM treadle_lanes WHERE limit_key = old.limit_key AND task = old.task AND queue = old.queue AND NOT EXISTS (
        SELECT 1 FROM treadle_jobs INDEXED BY treadle_keyed
        WHERE limit_key = old.limit_key AND task = old.task AND queue = old.queue AND state = 'pending' AND worker IS NULL
    );
END;

CREATE TABLE treadle_holds (limit_key TEXT NOT NULL UNIQUE, ends_at REAL NOT NULL);
CREATE INDEX treadle_holds_by_end ON treadle_holds (ends_at);

-- What was spent of rates and of tenants' minutes, as running totals: any window's count is one subtraction.
CREATE TABLE treadle_spent (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    at REAL NOT NULL,
    amount INTEGER NOT NULL,
    total INTEGER NOT NULL,
    ends_at REAL NOT NULL
);
CREATE INDEX treadle_spent_by_name ON treadle_spent (kind, name, at, total, amount);
CREATE INDEX treadle_spent_by_end ON treadle_spent (ends_at);


-- Dependencies. dependencies.py has the argument.

CREATE TABLE treadle_edges (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    upstream TEXT NOT NULL,  -- An id, since it outlives the job, whose seq is then used again.
    PRIMARY KEY (job, position)
) WITHOUT ROWID;
CREATE INDEX treadle_dependents ON treadle_edges (upstream, job);

-- The dependents that were never unblocked.
CREATE TABLE treadle_waits (
    job INTEGER PRIMARY KEY,
    allow_failed INTEGER NOT NULL,
    edges INTEGER NOT NULL,
    position INTEGER  -- Of an upstream job that it still waited for when last reviewed.
);
CREATE INDEX treadle_unreviewed ON treadle_waits (job) WHERE position IS NULL;

-- The jobs that have ended or been deleted, and the last of their dependents that has been told.
CREATE TABLE treadle_news (upstream TEXT NOT NULL UNIQUE, told INTEGER NOT NULL);

CREATE TRIGGER treadle_tied_update AFTER UPDATE OF finished_at ON treadle_jobs
WHEN new.tied AND new.finished_at IS NOT NULL BEGIN
    INSERT INTO treadle_news SELECT new.id, 0 WHERE EXISTS (SELECT 1 FROM treadle_edges WHERE upstream = new.id)
        ON CONFLICT (upstream) DO UPDATE SET told = 0;
    UPDATE treadle_jobs SET pinned = 0 WHERE pinned AND id IN (SELECT upstream FROM treadle_edges WHERE job = new.seq);
END;

CREATE TRIGGER treadle_tied_delete AFTER DELETE ON treadle_jobs WHEN old.tied BEGIN
    INSERT INTO treadle_news SELECT old.id, 0 WHERE EXISTS (SELECT 1 FROM treadle_edges WHERE upstream = old.id)
        ON CONFLICT (upstream) DO UPDATE SET told = 0;
    UPDATE treadle_jobs SET pinned = 0 WHERE pinned AND id IN (SELECT upstream FROM treadle_edges WHERE job = old.seq);
    DELETE FROM treadle_edges WHERE job = old.seq;
    DELETE FROM treadle_waits WHERE job = old.seq;
END;


-- Workers, settings and figures.

CREATE TABLE treadle_workers (
    id TEXT PRIMARY KEY,
    started_at REAL NOT NULL,
    seen_at REAL NOT NULL,
    lease_ends_at REAL NOT NULL,
    profile BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE treadle_paused (queue TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE treadle_tenants (
    name TEXT PRIMARY KEY,
    weight INTEGER,
    max_concurrent INTEGER,
    max_per_minute INTEGER,
    max_pending INTEGER
) WITHOUT ROWID;

CREATE TABLE treadle_documents (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    due_at REAL,
    value BLOB NOT NULL,
    UNIQUE (kind, name)
);
CREATE INDEX treadle_soonest ON treadle_documents (kind, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE treadle_totals (name TEXT PRIMARY KEY, value REAL NOT NULL) WITHOUT ROWID;

CREATE TABLE treadle_minutes (
    minute REAL NOT NULL,
    name TEXT NOT NULL,
    value REAL NOT NULL,
    PRIMARY KEY (minute, name)
) WITHOUT ROWID;

-- The last totals that each worker has sent.
CREATE TABLE treadle_serials (worker TEXT NOT NULL UNIQUE, serial INTEGER NOT NULL, ends_at REAL NOT NULL);
CREATE INDEX treadle_serials_by_end ON treadle_serials (ends_at);
