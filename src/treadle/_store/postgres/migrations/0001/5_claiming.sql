-- Moving jobs into the ready lanes, and out of them to a worker. Nothing here waits for a lock.

CREATE TYPE treadle.demand AS (
    worker text,
    token text,
    slots integer,
    ahead integer,
    queues text[],
    tasks jsonb,  -- Whether each task that the worker knows is quick.
    last_queue text,
    last_tenants jsonb  -- By queue: whose turn it was.
);

-- The rows that a claim met, by what is to become of them.
CREATE TYPE treadle.picked AS (claimed tid[], expired tid[], unknown tid[], lanes text[], full_up boolean);

-- By column, which is the cheapest to build and to read.
CREATE TYPE treadle.claimed AS (
    id text[], task text[], queue text[], tenant text[], format text[], payload bytea[], meta bytea[], history bytea[],
    run_at float8[], expires_at float8[], retries integer[], timeout float8[],
    failures integer[], interruptions integer[], crashes integer[]
);

-- Make a batch of due jobs pending. True if there were any.
CREATE FUNCTION treadle.promote(marks treadle.mark[], now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    due tid[] := treadle.lock_head(marks, 'future', 1000, now);
BEGIN
    UPDATE treadle.jobs SET state = 'pending', moved_by = DEFAULT WHERE ctid = ANY (due);
    RETURN FOUND;
END $$;

CREATE FUNCTION treadle.serves(demand treadle.demand, name text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(name = ANY (demand.queues), true) AND NOT EXISTS (SELECT FROM treadle.paused WHERE queue = name);
END $$;

-- Take back jobs that other workers did not know, before they can park them again. Returns the lanes that they left.
CREATE FUNCTION treadle.unpark(marks treadle.mark[], demand treadle.demand) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    key text;
    name text;
    parked tid[] := '{}';
    lanes text[];
BEGIN
    FOREACH key IN ARRAY treadle.branches(marks, 'parked', '', 1000000) LOOP
        CONTINUE WHEN NOT (starts_with(key, 'task:') AND demand.tasks ? substr(key, 6));
        FOREACH name IN ARRAY treadle.branches(marks, E'parked\1' || key, '', 1000000) LOOP
            CONTINUE WHEN NOT treadle.serves(demand, name);
            parked := parked
                || treadle.lock_by_priority(marks, E'parked\1' || key || E'\1' || name, demand.slots + demand.ahead);
        END LOOP;
    END LOOP;
    IF parked = '{}' THEN
        RETURN '{}';
    END IF;
    lanes := ARRAY(SELECT DISTINCT lane FROM treadle.jobs WHERE ctid = ANY (parked));
    UPDATE treadle.jobs SET parked_on = NULL, moved_by = DEFAULT WHERE ctid = ANY (parked);
    RETURN lanes;
END $$;

-- The queues with ready jobs for this worker, in the order of their turns.
CREATE FUNCTION treadle.ready_queues(marks treadle.mark[], demand treadle.demand, most integer)
RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    stopped text[] := ARRAY(SELECT queue FROM treadle.paused);
    names text[];
BEGIN
    IF demand.queues IS NULL THEN
        names := treadle.branches(marks, 'ready', demand.last_queue, most + cardinality(stopped));
        RETURN ARRAY(SELECT name FROM unnest(names) AS name WHERE name <> ALL (stopped) LIMIT most);
    END IF;
    RETURN ARRAY(
        SELECT name FROM unnest(demand.queues) AS name
        WHERE name <> ALL (stopped)
            AND treadle.next_lane(marks, E'ready\1' || name, E'ready\1' || name || E'\2') IS NOT NULL
        ORDER BY name COLLATE "C" <= demand.last_queue, name COLLATE "C" LIMIT most
    );
END $$;

-- Lock ready jobs, in the order to run them: those of all queues in turns, of one queue's tenants in turns, or of one
-- tenant. `path` is empty, a queue, or a queue and a tenant.
CREATE FUNCTION treadle.offer(marks treadle.mark[], demand treadle.demand, most integer, path text[] DEFAULT '{}')
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    takers integer := most;
    names text[];
    offered tid[];
BEGIN
    IF cardinality(path) = 2 THEN
        RETURN treadle.lock_by_priority(marks, E'ready\1' || path[1] || E'\1' || path[2], most);
    END IF;
    LOOP
        names := CASE WHEN path = '{}'
            THEN treadle.ready_queues(marks, demand, takers)
            ELSE treadle.branches(marks, E'ready\1' || path[1], coalesce(demand.last_tenants ->> path[1], ''), takers)
        END;
        offered := CASE WHEN cardinality(names) = 1
            THEN treadle.offer(marks, demand, most, path || names)
            ELSE treadle.share_out(marks, demand, most, path, names)
        END;
        IF cardinality(offered) = most OR cardinality(names) < takers THEN
            RETURN offered;
        END IF;
        takers := 2 * takers;  -- Others have locked all that some had, and that must not hold up those behind them.
    END LOOP;
END $$;

-- Those who take turns get equal shares, and then equal shares of what some could not use.
CREATE FUNCTION treadle.share_out(marks treadle.mark[], demand treadle.demand, most integer, path text[], names text[])
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    share integer := 0;
    hungry integer := cardinality(names);
    offered tid[] := '{}';
BEGIN
    WHILE hungry > 0 AND cardinality(offered) < most LOOP
        -- Each round starts over. The jobs that this transaction has locked already are not skipped.
        share := share + greatest(share / 2, ceil((most - cardinality(offered))::float8 / hungry));
        SELECT coalesce(array_agg(job ORDER BY round, turn), '{}'), count(*) FILTER (WHERE round = share)
        INTO offered, hungry
        FROM unnest(names) WITH ORDINALITY AS taker (name, turn),
            unnest(treadle.offer(marks, demand, share, path || name)) WITH ORDINALITY AS taken (job, round);
    END LOOP;
    RETURN offered[:most];
END $$;

CREATE FUNCTION treadle.inspect(demand treadle.demand, now float8)
RETURNS TABLE (place tid, lane text, late boolean, known boolean, may_wait boolean, size bigint)
LANGUAGE sql STABLE AS $$
    SELECT ctid, lane, expires_at <= now IS TRUE, demand.tasks ? task,
        holdable AND interruptions = 0 AND demand.tasks -> task = 'true',
        octet_length(payload)::bigint + coalesce(octet_length(history), 0) + coalesce(octet_length(meta), 0)
    FROM treadle.jobs
$$;

-- Go through an offer until the worker has all that it may take. Mostly it may take it all, and one look shows that.
CREATE FUNCTION treadle.sift(offered tid[], demand treadle.demand, now float8)
RETURNS treadle.picked LANGUAGE plpgsql AS $$
DECLARE
    job record;
    plain boolean;
    lanes text[];
    claimed tid[] := '{}';
    expired tid[] := '{}';
    unknown tid[] := '{}';
    room integer := demand.slots + demand.ahead;
    bytes bigint := 64000000;  -- The answer is one value, and a value holds 1 GB.
BEGIN
    IF offered = '{}' THEN
        RETURN (claimed, expired, unknown, '{}'::text[], false);
    END IF;
    SELECT array_agg(DISTINCT lane),
        bool_and(known AND NOT late AND (may_wait OR cardinality(offered) <= demand.slots)) AND sum(size) < bytes
    INTO lanes, plain FROM treadle.inspect(demand, now) WHERE place = ANY (offered);
    IF plain THEN
        RETURN (offered[:room], expired, unknown, lanes, cardinality(offered) >= room);
    END IF;

    FOR job IN SELECT * FROM unnest(offered) AS place JOIN treadle.inspect(demand, now) AS found USING (place) LOOP
        IF job.late THEN
            expired := expired || job.place;
        ELSIF NOT job.known THEN
            unknown := unknown || job.place;
        ELSIF room > demand.ahead OR job.may_wait THEN
            claimed := claimed || job.place;
            room := room - 1;
            bytes := bytes - job.size;
        ELSE
            room := 0;
        END IF;
        EXIT WHEN room = 0 OR bytes < 0;
    END LOOP;
    RETURN (claimed, expired, unknown, lanes, room = 0);
END $$;

-- Ask for more until enough of the offer can be claimed, or a batch of it cannot.
CREATE FUNCTION treadle.pick(marks treadle.mark[], demand treadle.demand, now float8, OUT picked treadle.picked)
LANGUAGE plpgsql AS $$
DECLARE
    spare integer := 0;
    useless integer;
BEGIN
    LOOP
        picked := treadle.sift(treadle.offer(marks, demand, demand.slots + demand.ahead + spare), demand, now);
        useless := cardinality(picked.expired) + cardinality(picked.unknown);
        EXIT WHEN picked.full_up OR useless <= spare OR useless >= 1000;
        spare := least(4 * useless, 999);
    END LOOP;
END $$;

-- The one plan that is left loops over the places, so the jobs come in their order.
CREATE FUNCTION treadle.take(places tid[], demand treadle.demand, now float8)
RETURNS treadle.claimed LANGUAGE plpgsql AS $$
DECLARE
    claimed treadle.claimed;
BEGIN
    WITH taken AS (
        UPDATE treadle.jobs SET
            state = CASE WHEN rank <= demand.slots THEN 'running' ELSE state END,
            started_at = CASE WHEN rank <= demand.slots THEN now END,
            worker = demand.worker, token = demand.token, revoked = false, moved_by = DEFAULT,
            unique_digest = NULL, progress = NULL
        FROM unnest(places) WITH ORDINALITY AS picked (place, rank) WHERE ctid = place
        RETURNING id, task, queue, tenant, format, payload, meta, history,
            run_at, expires_at, retries, timeout, failures, interruptions, crashes
    )
    SELECT array_agg(id), array_agg(task), array_agg(queue), array_agg(tenant), array_agg(format), array_agg(payload),
        array_agg(meta), array_agg(history), array_agg(run_at), array_agg(expires_at), array_agg(retries),
        array_agg(timeout), array_agg(failures), array_agg(interruptions), array_agg(crashes)
    INTO claimed FROM taken;
    RETURN claimed;
END $$;

CREATE FUNCTION treadle.expire(places tid[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.jobs
    SET state = 'cancelled', finished_at = now, error = 'expired before it started',
        unique_digest = NULL, parked_on = NULL
    WHERE ctid = ANY (places);
END $$;

CREATE FUNCTION treadle.claim(
    demand treadle.demand, now float8,
    INOUT book treadle.bookmark, INOUT topics text[], OUT claimed treadle.claimed, OUT ask_again float8
) LANGUAGE plpgsql AS $$
DECLARE
    unparked text[] := treadle.unpark(book.marks, demand);
    picked treadle.picked;
    used text;
BEGIN
    IF unparked <> '{}' THEN
        book := treadle.refresh(book, now);
    END IF;
    picked := treadle.pick(book.marks, demand, now);
    IF picked.claimed <> '{}' THEN
        claimed := treadle.take(picked.claimed, demand, now);
    END IF;
    IF picked.expired <> '{}' THEN
        PERFORM treadle.expire(picked.expired, now);
        topics := topics || '{results}';
    END IF;
    IF picked.unknown <> '{}' THEN
        UPDATE treadle.jobs SET parked_on = 'task:' || task, moved_by = DEFAULT WHERE ctid = ANY (picked.unknown);
        topics := topics || '{jobs}';
    END IF;
    FOREACH used IN ARRAY (unparked || picked.lanes)[:15] LOOP
        book.marks := treadle.add_mark(book.marks, used, now);
    END LOOP;

    IF NOT picked.full_up AND (cardinality(picked.claimed) < demand.slots OR picked.claimed = '{}') THEN
        IF picked.lanes <> '{}' THEN
            book.marks := treadle.advance(book.marks);
        END IF;
        -- Jobs are left if the claim was cut short, if those that it unparked had expired, or if others have locked
        -- them. Those others may not take them all, and would wake nobody.
        IF picked.expired <> '{}' AND unparked <> '{}' OR treadle.ready_queues(book.marks, demand, 1) <> '{}' THEN
            ask_again := now + CASE WHEN picked.lanes = '{}' THEN 0.02 ELSE 0 END;
        END IF;
    END IF;
END $$;
