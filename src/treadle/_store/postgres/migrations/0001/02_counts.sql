-- Writers only append deltas, so none waits for another's count. The sweep folds them into the totals.
CREATE TABLE treadle.count_totals (
    tenant text COLLATE "C",
    queue text COLLATE "C",
    task text COLLATE "C",
    state treadle.state,
    cause_hash bigint,
    jobs bigint NOT NULL,
    free bigint NOT NULL,  -- Those that are neither claimed nor parked on a limit.
    submitted bigint NOT NULL,
    PRIMARY KEY (tenant, queue, task, state, cause_hash)
);
CREATE TABLE treadle.count_deltas (LIKE treadle.count_totals) WITH (autovacuum_vacuum_scale_factor = 0);
ALTER TABLE treadle.count_deltas REPLICA IDENTITY FULL;
CREATE VIEW treadle.counts AS TABLE treadle.count_totals UNION ALL TABLE treadle.count_deltas;

-- Triggers keep the counts, so that no statement can forget to, not even one typed by hand. Inserts count for
-- themselves, since a trigger would add a fifth to the server's work for a single enqueue.
CREATE FUNCTION treadle.count_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    CASE TG_OP
    WHEN 'DELETE' THEN
        INSERT INTO treadle.count_deltas
        SELECT tenant, queue, task, state, cause_hash,
            -count(*), -count(*) FILTER (WHERE worker IS NULL AND parked_on IS DISTINCT FROM 'limit'),
            -count(*) FILTER (WHERE submitted)
        FROM removed GROUP BY 1, 2, 3, 4, 5;
    WHEN 'UPDATE' THEN
        INSERT INTO treadle.count_deltas
        SELECT * FROM (
            SELECT tenant, queue, task, state, cause_hash, sum(change) AS jobs,
                sum(change * (worker IS NULL AND parked_on IS DISTINCT FROM 'limit')::integer) AS free,
                sum(change * submitted::integer) AS submitted
            FROM (
                SELECT tenant, queue, task, state, cause_hash, worker, parked_on, submitted, 1 AS change FROM added
                UNION ALL SELECT tenant, queue, task, state, cause_hash, worker, parked_on, submitted, -1 FROM removed
            ) AS changes
            GROUP BY 1, 2, 3, 4, 5
        ) AS delta WHERE (jobs, free, submitted) <> (0, 0, 0);
    WHEN 'TRUNCATE' THEN
        TRUNCATE treadle.count_totals, treadle.count_deltas;
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER count_deletes AFTER DELETE ON treadle.jobs
    REFERENCING OLD TABLE AS removed EXECUTE FUNCTION treadle.count_changes();
CREATE TRIGGER count_updates AFTER UPDATE ON treadle.jobs
    REFERENCING OLD TABLE AS removed NEW TABLE AS added EXECUTE FUNCTION treadle.count_changes();
CREATE TRIGGER count_truncates AFTER TRUNCATE ON treadle.jobs EXECUTE FUNCTION treadle.count_changes();

-- Add a batch of deltas to the totals. True if more wait. Two at once would only queue for the totals' rows.
CREATE FUNCTION treadle.fold_counts() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 20000;
    deltas tid[];
BEGIN
    IF NOT pg_try_advisory_xact_lock(hashtextextended('treadle.count_totals', 0)) THEN
        RETURN false;
    END IF;
    deltas := ARRAY(SELECT ctid FROM treadle.count_deltas LIMIT most);
    IF deltas <> '{}' THEN
        WITH folded AS (DELETE FROM treadle.count_deltas WHERE ctid = ANY (deltas) RETURNING *)
        INSERT INTO treadle.count_totals AS total
        SELECT tenant, queue, task, state, cause_hash, sum(jobs), sum(free), sum(submitted) FROM folded
        GROUP BY 1, 2, 3, 4, 5 HAVING (sum(jobs), sum(free), sum(submitted)) <> (0, 0, 0)
        ON CONFLICT (tenant, queue, task, state, cause_hash) DO UPDATE SET jobs = total.jobs + excluded.jobs,
            free = total.free + excluded.free, submitted = total.submitted + excluded.submitted;
        DELETE FROM treadle.count_totals WHERE (jobs, free, submitted) = (0, 0, 0);
    END IF;
    RETURN cardinality(deltas) = most;
END $$;
