CREATE TABLE treadle.limits (
    task text COLLATE "C" PRIMARY KEY,
    name text COLLATE "C" NOT NULL,
    concurrency bigint,
    rate bigint,
    "window" float8 NOT NULL,
    "by" text,
    ordered boolean NOT NULL DEFAULT false,
    skip_dead boolean NOT NULL DEFAULT false,
    rekey text,
    revision bigint NOT NULL DEFAULT 0  -- It rises with each change of one of the limit's overrides.
);

CREATE TABLE treadle.waitlists (
    path text COLLATE "C" PRIMARY KEY,  -- The names of its lists in `entries` start with this.
    limit_key text COLLATE "C" NOT NULL,  -- It is empty for the jobs of an unknown task.
    queue text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    recheck_at float8 NOT NULL,  -- It is infinity while the waitlist waits for a recheck request.
    full_under bigint,  -- The hash of the rule under which the key had no room.
    turn text COLLATE "C" NOT NULL DEFAULT ''  -- It is the turn of the first tenant from this name on.
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX waitlists_by_key ON treadle.waitlists (limit_key);
CREATE INDEX waitlists_by_queue ON treadle.waitlists (task, queue, recheck_at);
CREATE INDEX waitlists_due ON treadle.waitlists (task, recheck_at) WHERE recheck_at < 'infinity';
CREATE INDEX waitlists_full ON treadle.waitlists (task, full_under) WHERE full_under IS NOT NULL;

CREATE TABLE treadle.recheck_requests (
    limit_key text COLLATE "C" NOT NULL,
    queue text COLLATE "C",  -- With the task, it names a waitlist that may have no row yet.
    task text COLLATE "C"
) WITH (autovacuum_vacuum_scale_factor = 0);
ALTER TABLE treadle.recheck_requests REPLICA IDENTITY FULL;
CREATE INDEX recheck_requests_by_key ON treadle.recheck_requests (limit_key);

CREATE TABLE treadle.holds (limit_key text COLLATE "C" PRIMARY KEY, ends_at float8 NOT NULL);
CREATE INDEX holds_by_end ON treadle.holds (ends_at);

-- What has been spent of rates and quotas. Each row has the running total, so that counting takes two seeks.
CREATE TABLE treadle.spends (
    name text COLLATE "C",
    at float8,
    total bigint,
    jobs bigint NOT NULL,
    outdated_at float8 NOT NULL,
    PRIMARY KEY (name, at, total)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX spends_outdated ON treadle.spends (outdated_at);
