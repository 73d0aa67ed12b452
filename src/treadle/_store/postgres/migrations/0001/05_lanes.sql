-- Finding the jobs that wait.
--
-- A job that leaves its lane leaves a dead index entry at the head. Only a vacuum removes those, and not while an
-- older snapshot is open. So each client keeps a bookmark for the lanes that it used last, and scans from there. A job
-- can turn up behind a mark, by a late commit or by being handed back, but only through a transaction that the
-- bookmark's snapshot did not see. The index on moved_by finds those.

CREATE TYPE treadle.mark AS (lane text COLLATE "C", run_at float8, seq bigint, added_at float8);
CREATE TYPE treadle.bookmark AS (
    marks treadle.mark[],  -- In order of lane. No job that `seen` saw is before its lane's mark.
    seen pg_snapshot,
    made_by xid8,  -- A snapshot does not list its own transaction as open.
    rewound_at float8,
    server float8  -- When it started. Another's transaction ids may be behind, and a pooler can hide the change.
);

-- Move each mark forward to the head of its lane, or to infinity if the lane is empty.
CREATE FUNCTION treadle.advance(INOUT marks treadle.mark[]) LANGUAGE plpgsql STABLE AS $$
DECLARE
    mark treadle.mark;
BEGIN
    FOR i IN 1 .. cardinality(marks) LOOP
        mark := marks[i];
        CONTINUE WHEN mark.run_at = 'infinity';
        SELECT run_at, seq INTO mark.run_at, mark.seq FROM treadle.jobs
        WHERE lane = mark.lane AND (run_at, seq) >= (mark.run_at, mark.seq) ORDER BY run_at, seq LIMIT 1;
        IF NOT FOUND THEN
            mark.run_at := 'infinity';
        END IF;
        marks[i] := mark;
    END LOOP;
END $$;

-- Move the mark of one lane back to a place, or those of all lanes to their very starts.
CREATE FUNCTION treadle.rewind(
    INOUT marks treadle.mark[], lane text DEFAULT NULL, run_at float8 DEFAULT '-infinity', seq bigint DEFAULT 0
) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOR i IN 1 .. cardinality(marks) LOOP
        CONTINUE WHEN marks[i].lane <> lane;
        marks[i].run_at := least(marks[i].run_at, run_at);
        marks[i].seq := least(marks[i].seq, seq);
    END LOOP;
END $$;

-- Put each mark on the head of its lane, counting the jobs that have arrived since the bookmark was made.
CREATE FUNCTION treadle.refresh(INOUT book treadle.bookmark, now float8) LANGUAGE plpgsql AS $$
DECLARE
    seeing pg_snapshot := pg_current_snapshot();
    unread integer := 5000;  -- Beyond so many arrivals, starting over is likely to be cheaper.
    server float8 := date_part('epoch', pg_postmaster_start_time());
    arrived record;
BEGIN
    -- Start over now and then, too, for rows that were changed by hand.
    IF book.server = server AND abs(now - book.rewound_at) < 60 THEN
        FOR arrived IN
            SELECT lane, min(run_at) AS run_at, min(seq) AS seq, count(*) AS jobs FROM (
                (
                    SELECT lane, run_at, seq FROM treadle.jobs
                    WHERE lane IS NOT NULL AND moved_by BETWEEN pg_snapshot_xmax(book.seen) AND pg_snapshot_xmax(seeing)
                    ORDER BY moved_by
                ) UNION ALL (
                    SELECT lane, run_at, seq FROM treadle.jobs
                    WHERE lane IS NOT NULL AND moved_by = ANY (
                        ARRAY(SELECT x FROM pg_snapshot_xip(book.seen) AS x WHERE pg_visible_in_snapshot(x, seeing))
                        || book.made_by || pg_current_xact_id_if_assigned()
                    )
                    ORDER BY moved_by
                ) LIMIT unread
            ) AS job GROUP BY lane
        LOOP
            book.marks := treadle.rewind(book.marks, arrived.lane, arrived.run_at, arrived.seq);
            unread := unread - arrived.jobs;
        END LOOP;
    ELSE
        unread := 0;
    END IF;
    IF unread = 0 THEN
        book.marks := treadle.rewind(book.marks);
        book.rewound_at := now;
        book.server := server;
    END IF;
    book.marks := treadle.advance(book.marks);
    book.seen := seeing;
END $$;

CREATE FUNCTION treadle.mark_of(marks treadle.mark[], lane text, OUT mark treadle.mark) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOREACH mark IN ARRAY marks LOOP
        IF mark.lane = lane THEN
            RETURN;
        END IF;
    END LOOP;
    mark := (lane, '-infinity', 0, NULL)::treadle.mark;
END $$;

-- Each mark costs every exchange a seek, so the oldest make way.
CREATE FUNCTION treadle.add_mark(INOUT marks treadle.mark[], new_lane text, now float8) LANGUAGE plpgsql AS $$
BEGIN
    IF (treadle.mark_of(marks, new_lane)).added_at IS NULL THEN
        marks := ARRAY(
            SELECT (kept.*)::treadle.mark FROM (
                SELECT * FROM unnest(marks || (new_lane, '-infinity', 0, now)::treadle.mark)
                ORDER BY lane = 'future' DESC, added_at DESC LIMIT 16
            ) AS kept ORDER BY lane
        );
    END IF;
END $$;

-- The first lane with a job in it that lies strictly between two paths.
CREATE FUNCTION treadle.next_lane(marks treadle.mark[], low text, high text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    mark treadle.mark;
    unmarked text;
BEGIN
    FOREACH mark IN ARRAY marks LOOP
        CONTINUE WHEN mark.lane <= low COLLATE "C";
        EXIT WHEN mark.lane >= high COLLATE "C";
        SELECT lane INTO unmarked FROM treadle.jobs
        WHERE lane > low COLLATE "C" AND lane < mark.lane COLLATE "C" ORDER BY lane LIMIT 1;
        IF FOUND OR mark.run_at < 'infinity' THEN
            RETURN coalesce(unmarked, mark.lane);
        END IF;
        low := mark.lane;
    END LOOP;
    RETURN (
        SELECT lane FROM treadle.jobs WHERE lane > low COLLATE "C" AND lane < high COLLATE "C" ORDER BY lane LIMIT 1
    );
END $$;

-- The names just below a path that have jobs: those after `last`, then from the start up to it. Each takes one seek.
CREATE FUNCTION treadle.branches(marks treadle.mark[], path text, last text, most integer)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    turn text := path || E'\1' || last || E'\2';
    low text := turn;
    high text := path || E'\2';
    name text;
    names text[] := '{}';
BEGIN
    WHILE cardinality(names) < most AND low <> high LOOP
        name := split_part(substr(treadle.next_lane(marks, low, high), length(path) + 2), E'\1', 1);
        IF name IS NOT NULL THEN
            names := names || name;
            low := path || E'\1' || name || E'\2';
        ELSIF high <> turn AND last <> '' THEN
            low := path;
            high := turn;
        ELSE
            EXIT;
        END IF;
    END LOOP;
    RETURN names;
END $$;

-- Lock the first jobs of a lane that are due by `due`, passing over those that others have locked.
CREATE FUNCTION treadle.lock_head(marks treadle.mark[], path text, most integer, due float8 DEFAULT 'infinity')
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    mark treadle.mark := treadle.mark_of(marks, path);
BEGIN
    -- Like a materialized CTE, an array is filled once. A plain subquery may be rerun, and so exceed its limit.
    RETURN ARRAY(
        SELECT ctid FROM treadle.jobs
        WHERE lane = path COLLATE "C" AND (run_at, seq) >= (mark.run_at, mark.seq) AND run_at <= due
        ORDER BY run_at, seq LIMIT most FOR UPDATE SKIP LOCKED
    );
END $$;

-- The same for all the lanes just below a path, by priority.
CREATE FUNCTION treadle.lock_by_priority(marks treadle.mark[], path text, most integer)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    lane text := path;
    jobs tid[] := '{}';
BEGIN
    WHILE cardinality(jobs) < most LOOP
        lane := treadle.next_lane(marks, lane, path || E'\2');
        EXIT WHEN lane IS NULL;
        jobs := jobs || treadle.lock_head(marks, lane, most - cardinality(jobs));
    END LOOP;
    RETURN jobs;
END $$;
