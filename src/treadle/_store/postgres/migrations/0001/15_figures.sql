-- What dashboards and metrics read.

CREATE TABLE treadle.figures (
    minute float8,  -- Its start, or infinity for the totals that last.
    name text COLLATE "C",
    value float8 NOT NULL,
    PRIMARY KEY (minute, name)
) WITH (fillfactor = 70);

-- Rows are waited for in one order: the worker's, the sums by minute and name, and the peaks by name.
CREATE FUNCTION treadle.add_totals(totals json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    this_minute float8 := floor(treadle.now() / 60) * 60;
    sender text COLLATE "C" := totals ->> 'worker';
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE treadle.workers SET serial = (totals ->> 'serial')::bigint
    WHERE id = sender AND serial < (totals ->> 'serial')::bigint;
    IF NOT FOUND AND EXISTS (SELECT FROM treadle.workers WHERE id = sender) THEN
        RETURN;
    END IF;
    INSERT INTO treadle.figures AS figure
    SELECT this_minute, key, value::float8 FROM json_each_text(totals -> 'minutely')
    UNION ALL SELECT 'infinity', key, value::float8 FROM json_each_text(totals -> 'lasting') ORDER BY 1, 2
    ON CONFLICT (minute, name) DO UPDATE SET value = figure.value + excluded.value;
    INSERT INTO treadle.figures AS figure
    SELECT this_minute, key, value::float8 FROM json_each_text(totals -> 'peaks') ORDER BY 2
    ON CONFLICT (minute, name) DO UPDATE SET value = greatest(figure.value, excluded.value);
END $$;

-- The first job of each lane below a path.
CREATE FUNCTION treadle.heads(path text, most integer DEFAULT NULL, OUT queue text, OUT tenant text, OUT run_at float8)
RETURNS SETOF record LANGUAGE plpgsql STABLE AS $$
DECLARE
    low text COLLATE "C" := path;
BEGIN
    FOR i IN 1 .. coalesce(most, 1000000) LOOP
        SELECT job.lane, job.queue, job.tenant, job.run_at INTO low, queue, tenant, run_at FROM treadle.jobs AS job
        WHERE lane > low AND lane < path || E'\2' COLLATE "C" ORDER BY lane, job.run_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;

CREATE FUNCTION treadle.backlog() RETURNS TABLE (queue text, tenant text, jobs bigint, oldest_due_at float8)
LANGUAGE sql STABLE AS $$
    WITH clock AS MATERIALIZED (SELECT treadle.now()), open_lines AS (
        SELECT line FROM treadle.gated() AS place, LATERAL (
            SELECT line FROM treadle.gates WHERE task = place.task AND queue = place.queue AND look_at <= (TABLE clock)
            ORDER BY look_at LIMIT 1000
        ) AS due
        UNION SELECT stirred.line
        FROM (SELECT DISTINCT * FROM (TABLE treadle.stirs LIMIT 1000) AS stir) AS stir, LATERAL (
            SELECT treadle.line(stir.limit_key, stir.queue, stir.task) AS line WHERE stir.task IS NOT NULL
            UNION ALL SELECT line FROM treadle.gates
            WHERE line > treadle.key_path(stir.limit_key) AND line < treadle.key_path(stir.limit_key) || E'\2'
        ) AS stirred
    )
    SELECT queue, tenant, sum(jobs)::bigint, min(run_at) FROM (
        SELECT queue, tenant, free, NULL::float8 FROM treadle.counts WHERE state = 'pending'
        UNION ALL SELECT queue, tenant, 0, run_at FROM treadle.heads('ready')
        UNION ALL SELECT queue, tenant, 0, run_at FROM treadle.heads('unknown')
        UNION ALL SELECT queue, tenant, 1, run_at FROM open_lines, treadle.heads(line, 1)
        UNION ALL (
            SELECT queue, tenant, 1, run_at FROM treadle.jobs WHERE lane = 'future' AND run_at <= (TABLE clock)
            ORDER BY run_at LIMIT 10000
        )
    ) AS part (queue, tenant, jobs, run_at)
    WHERE queue <> ALL (ARRAY(SELECT queue FROM treadle.paused))
    GROUP BY queue, tenant HAVING min(run_at) IS NOT NULL AND sum(jobs) > 0
$$;
