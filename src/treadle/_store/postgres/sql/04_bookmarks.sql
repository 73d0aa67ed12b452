-- Finding the first jobs of lists.
--
-- A job that leaves a list leaves a dead index entry at its head. Only a vacuum removes those, and not while an older
-- snapshot is open. So each handle keeps a bookmark, with a mark on each list that it has used of late, and scans from
-- there. A job can turn up before a mark, by a late commit or by being handed back, but only through a transaction
-- that the bookmark's snapshot did not see. The index on `moved_in` finds those.

CREATE TYPE treadle.mark AS (list text COLLATE "C", run_at float8, seq bigint, added_at float8);
CREATE TYPE treadle.bookmark AS (
    marks treadle.mark[],  -- They are in order of list. No job that `seen` saw is before its list's mark.
    seen pg_snapshot,
    made_in xid8,  -- A snapshot does not list its own transaction as open.
    oldest_claim xid8,  -- No live claim was made in an earlier transaction.
    rewound_at float8,
    server float8  -- When it started. Another's transaction ids may be behind, and a pooler can hide the change.
);

-- Put each mark on the head of its list, or at infinity if the list is empty.
CREATE FUNCTION treadle.refresh(INOUT book treadle.bookmark, now float8) LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 5000;  -- Beyond so many arrivals, starting over is likely to be cheaper.
    seeing pg_snapshot := pg_current_snapshot();
    server float8 := date_part('epoch', pg_postmaster_start_time());
    marks treadle.mark[] := coalesce(book.marks, ARRAY[('future', 0, 0, 'infinity')::treadle.mark]);
    mark treadle.mark;
    arrived record;
    arrivals integer := 0;
BEGIN
    -- Starting over now and then also finds entries that were restored or changed by hand.
    IF book.server = server AND abs(now - book.rewound_at) < 60 THEN
        FOR arrived IN
            SELECT list, min(run_at) AS run_at, min(seq) AS seq, count(*) AS jobs FROM (
                SELECT list, run_at, seq FROM treadle.entries
                WHERE moved_in BETWEEN pg_snapshot_xmax(book.seen) AND pg_snapshot_xmax(seeing)
                UNION ALL SELECT list, run_at, seq FROM treadle.entries WHERE moved_in = ANY (
                    ARRAY(SELECT x FROM pg_snapshot_xip(book.seen) AS x WHERE pg_visible_in_snapshot(x, seeing))
                    || book.made_in || pg_current_xact_id_if_assigned()
                )
                LIMIT most
            ) AS entry GROUP BY list
        LOOP
            arrivals := arrivals + arrived.jobs;
            FOR i IN 1 .. cardinality(marks) LOOP
                CONTINUE WHEN marks[i].list <> arrived.list;
                marks[i].run_at := least(marks[i].run_at, arrived.run_at);
                marks[i].seq := least(marks[i].seq, arrived.seq);
            END LOOP;
        END LOOP;
    ELSE
        arrivals := most;
        book := ROW(NULL, NULL, NULL, '0', now, server)::treadle.bookmark;
    END IF;
    FOR i IN 1 .. cardinality(marks) LOOP
        mark := marks[i];
        IF arrivals = most THEN
            mark.run_at := '-infinity';
        END IF;
        CONTINUE WHEN mark.run_at = 'infinity';
        SELECT run_at, seq INTO mark.run_at, mark.seq FROM treadle.entries
        WHERE list = mark.list AND (run_at, seq) >= (mark.run_at, mark.seq) ORDER BY run_at, seq LIMIT 1;
        marks[i] := CASE WHEN FOUND THEN mark ELSE (mark.list, 'infinity', 0, mark.added_at)::treadle.mark END;
    END LOOP;
    book.marks := marks;
    book.seen := seeing;
END $$;

CREATE FUNCTION treadle.mark_of(marks treadle.mark[], list text, OUT mark treadle.mark) LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    FOREACH mark IN ARRAY marks LOOP
        IF mark.list = list THEN
            RETURN;
        END IF;
    END LOOP;
    mark := (list, '-infinity', 0, NULL)::treadle.mark;
END $$;

-- Each mark costs every exchange a seek, so the oldest make way. Of many lists none is marked, since they would push
-- each other out before they were of use.
CREATE FUNCTION treadle.add_marks(INOUT marks treadle.mark[], lists text[], now float8) LANGUAGE plpgsql AS $$
DECLARE
    new_list text;
BEGIN
    FOREACH new_list IN ARRAY CASE WHEN cardinality(lists) < 16 THEN lists ELSE '{}' END LOOP
        CONTINUE WHEN (treadle.mark_of(marks, new_list)).added_at IS NOT NULL;
        marks := ARRAY(
            SELECT (newest.*)::treadle.mark FROM (
                SELECT * FROM unnest(marks || (new_list, '-infinity', 0, now)::treadle.mark)
                ORDER BY added_at DESC LIMIT 16
            ) AS newest ORDER BY list
        );
    END LOOP;
END $$;

-- The first list that has a job and lies strictly between two paths. A marked list is taken at its mark's word.
CREATE FUNCTION treadle.next_list(marks treadle.mark[], low text, high text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    mark treadle.mark;
    unmarked text;
BEGIN
    FOREACH mark IN ARRAY marks LOOP
        CONTINUE WHEN mark.list <= low COLLATE "C";
        EXIT WHEN mark.list >= high COLLATE "C";
        SELECT list INTO unmarked FROM treadle.entries
        WHERE list > low COLLATE "C" AND list < mark.list COLLATE "C" ORDER BY list LIMIT 1;
        IF FOUND OR mark.run_at < 'infinity' THEN
            RETURN coalesce(unmarked, mark.list);
        END IF;
        low := mark.list;
    END LOOP;
    SELECT list INTO unmarked FROM treadle.entries
    WHERE list > low COLLATE "C" AND list < high COLLATE "C" ORDER BY list LIMIT 1;
    RETURN unmarked;
END $$;

-- The names just below a path take turns, from `turn` on and then round from the start. This returns the first list
-- of the name that follows `previous`, or NULL when the round is over.
CREATE FUNCTION treadle.next_in_turn(marks treadle.mark[], path text, turn text, previous text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    low text := path || E'\1' || coalesce(previous || E'\2', turn);
    list text;
BEGIN
    IF previous IS NULL OR previous >= turn COLLATE "C" THEN
        list := treadle.next_list(marks, low, path || E'\2');
        IF list IS NOT NULL OR turn = '' THEN
            RETURN list;
        END IF;
        low := path;
    END IF;
    RETURN treadle.next_list(marks, low, path || E'\1' || turn);
END $$;

-- Locked entries, in the order in which to take them.
CREATE TYPE treadle.offer AS (
    places tid[],
    ids uuid[],
    is_plain boolean,  -- All are plain, and of tasks that the request may take without a closer look.
    contended boolean  -- There are fewer than were wanted because others have locked some.
);

-- Lock the first entries of the lists below a path, by priority.
CREATE FUNCTION treadle.lock_entries(
    marks treadle.mark[], path text, most integer, request treadle.request, OUT offer treadle.offer
) LANGUAGE plpgsql AS $$
DECLARE
    allowed text[] := CASE WHEN request.prefetch > 0 THEN request.quick ELSE request.tasks END;
    known text[] := request.tasks;
    limited text[] := request.limited_tasks;
    mark treadle.mark := (path, NULL, NULL, NULL)::treadle.mark;
BEGIN
    offer := ('{}', '{}', true, false)::treadle.offer;
    IF request.batches <> '{}' THEN
        limited := limited || ARRAY(SELECT jsonb_object_keys(request.batches));
    END IF;
    WHILE cardinality(offer.places) < most LOOP
        mark := treadle.mark_of(marks, treadle.next_list(marks, mark.list, path || E'\2'));
        EXIT WHEN mark.list IS NULL;
        SELECT offer.places || array_agg(place), offer.ids || array_agg(id),
            offer.is_plain AND bool_and(plain AND task = ANY (allowed) AND task = ANY (known) AND task <> ALL (limited))
                IS NOT false,
            count(*) < most - cardinality(offer.places) AND (offer.contended OR count(*) < (
                SELECT count(*) FROM (
                    SELECT FROM treadle.entries WHERE list = mark.list AND (run_at, seq) >= (mark.run_at, mark.seq)
                    ORDER BY run_at, seq LIMIT most
                ) AS visible
            ))
        INTO offer FROM (
            SELECT ctid AS place, id, plain, task FROM treadle.entries
            WHERE list = mark.list AND (run_at, seq) >= (mark.run_at, mark.seq)
            ORDER BY run_at, seq LIMIT most - cardinality(offer.places) FOR UPDATE SKIP LOCKED
        ) AS locked;
    END LOOP;
END $$;

-- Whether a list has an entry before a place, whoever may have locked it.
CREATE FUNCTION treadle.has_entry_before(marks treadle.mark[], name text, end_at float8, end_seq bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    mark treadle.mark := treadle.mark_of(marks, name);
BEGIN
    RETURN coalesce((
        SELECT (run_at, seq) < (end_at, end_seq) FROM treadle.entries
        WHERE list = mark.list AND (run_at, seq) >= (mark.run_at, mark.seq) ORDER BY run_at, seq LIMIT 1
    ), false);
END $$;
