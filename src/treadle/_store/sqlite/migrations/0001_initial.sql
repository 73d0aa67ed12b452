-- The prefix treadle_ stands for the namespace, here and in every statement.

CREATE TABLE treadle_meta (
    format INTEGER NOT NULL,
    oldest_release TEXT NOT NULL,
    clock_shift REAL NOT NULL
);
INSERT INTO treadle_meta VALUES (0, '0.1.0', 0);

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
    parked_on TEXT,  -- What a pending job waits for outside the ready index: 'task:' and a task's name.

    worker TEXT,
    token TEXT,
    started_at REAL,
    revoked INTEGER NOT NULL DEFAULT 0,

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

    error TEXT,
    progress BLOB,
    log BLOB,
    meta BLOB,
    history BLOB,
    result BLOB,
    payload BLOB NOT NULL
);

-- Every index ends in seq, unwritten. All but the listing are partial, so a job pays only for those that it is in.
CREATE INDEX treadle_ready ON treadle_jobs (queue, tenant, priority DESC, run_at)
    WHERE state = 'pending' AND worker IS NULL AND parked_on IS NULL;
CREATE INDEX treadle_parked ON treadle_jobs (parked_on, queue, priority DESC, run_at) WHERE parked_on IS NOT NULL;
CREATE INDEX treadle_future ON treadle_jobs (run_at) WHERE state IN ('scheduled', 'retry');
CREATE INDEX treadle_claimed ON treadle_jobs (worker) WHERE worker IS NOT NULL;
CREATE INDEX treadle_expiring ON treadle_jobs (expires_at)
    WHERE expires_at IS NOT NULL AND finished_at IS NULL AND worker IS NULL;
CREATE INDEX treadle_prunable ON treadle_jobs (finished_at) WHERE state IN ('completed', 'cancelled');
CREATE INDEX treadle_listing ON treadle_jobs (state, queue, task);
CREATE INDEX treadle_by_tenant ON treadle_jobs (tenant, state) WHERE tenant != 'default';
CREATE INDEX treadle_by_group ON treadle_jobs (group_name, state) WHERE group_name IS NOT NULL;
CREATE UNIQUE INDEX treadle_idempotent ON treadle_jobs (idempotency_key, tenant, task)
    WHERE idempotency_key IS NOT NULL;
CREATE UNIQUE INDEX treadle_unique ON treadle_jobs (unique_key, tenant, task) WHERE unique_key IS NOT NULL;

-- Triggers keep the counts, so that no statement can forget to, not even one typed by hand.
CREATE TABLE treadle_counts (
    tenant TEXT NOT NULL,
    queue TEXT NOT NULL,
    task TEXT NOT NULL,
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    PRIMARY KEY (tenant, queue, task, state)
) WITHOUT ROWID;

CREATE TRIGGER treadle_count_insert AFTER INSERT ON treadle_jobs BEGIN
    INSERT INTO treadle_counts VALUES (new.tenant, new.queue, new.task, new.state, 1)
        ON CONFLICT (tenant, queue, task, state) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER treadle_count_update AFTER UPDATE OF tenant, queue, task, state ON treadle_jobs BEGIN
    UPDATE treadle_counts SET jobs = jobs - 1
        WHERE tenant = old.tenant AND queue = old.queue AND task = old.task AND state = old.state;
    INSERT INTO treadle_counts VALUES (new.tenant, new.queue, new.task, new.state, 1)
        ON CONFLICT (tenant, queue, task, state) DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER treadle_count_delete AFTER DELETE ON treadle_jobs BEGIN
    UPDATE treadle_counts SET jobs = jobs - 1
        WHERE tenant = old.tenant AND queue = old.queue AND task = old.task AND state = old.state;
END;

CREATE TABLE treadle_workers (
    id TEXT PRIMARY KEY,
    started_at REAL NOT NULL,
    seen_at REAL NOT NULL,
    lease_ends_at REAL NOT NULL,
    profile BLOB NOT NULL
) WITHOUT ROWID;

CREATE TABLE treadle_paused (queue TEXT PRIMARY KEY) WITHOUT ROWID;
