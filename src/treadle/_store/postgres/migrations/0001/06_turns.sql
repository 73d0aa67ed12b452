-- Whose jobs are next: queues take turns, and so do the tenants within each.

CREATE TABLE treadle.tenants (
    name text COLLATE "C" PRIMARY KEY,
    weight bigint,
    max_concurrent bigint,
    max_per_minute bigint,
    max_pending bigint
);

-- The tenant that was served last, how many jobs in a row it has had, and the stride when that began.
CREATE TYPE treadle.turn AS (tenant text COLLATE "C", taken bigint, stride integer);

CREATE TYPE treadle.demand AS (
    worker text,
    token text,
    slots integer,
    ahead integer,
    queues text[],
    tasks jsonb,  -- Whether each task that the worker knows is quick.
    limits jsonb,  -- The rule of each that has one.
    max_concurrent bigint,
    stride integer,
    last_queue text,
    turns jsonb,  -- By queue.
    spare integer  -- How many more jobs to lock than can be claimed, since some have turned out to be of no use.
);

CREATE FUNCTION treadle.serves(demand treadle.demand, name text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(name = ANY (demand.queues), true) AND NOT EXISTS (SELECT FROM treadle.paused WHERE queue = name);
END $$;

-- The default tenant is left out of jobs_running, so that users without tenants do not pay for it.
CREATE FUNCTION treadle.running(whose text) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF whose = 'default' THEN
        RETURN (SELECT count(*) FROM treadle.jobs WHERE worker IS NOT NULL AND tenant = 'default' AND NOT lent);
    END IF;
    RETURN (
        SELECT count(*) FROM treadle.jobs
        WHERE token IS NOT NULL AND tenant <> 'default' AND tenant = whose COLLATE "C" AND NOT lent
    );
END $$;

-- How many more claims a tenant may have, or NULL for any number. Only under its lock does that stay true, so a tenant
-- whose lock another claim holds has no room.
CREATE FUNCTION treadle.tenant_room(demand treadle.demand, tenant text, locking boolean DEFAULT true)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cap bigint := coalesce(
        (SELECT max_concurrent FROM treadle.tenants WHERE name = tenant COLLATE "C"),
        CASE WHEN tenant <> 'default' THEN demand.max_concurrent END
    );
    room bigint;
BEGIN
    IF cap IS NULL THEN
        RETURN NULL;
    END IF;
    room := cap - treadle.running(tenant);
    IF room > 0 AND locking THEN
        room := CASE WHEN treadle.try_lock('treadle.tenants', tenant) THEN cap - treadle.running(tenant) END;
    END IF;
    RETURN greatest(room, 0);
END $$;

CREATE FUNCTION treadle.weight(tenant text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((SELECT weight FROM treadle.tenants WHERE name = tenant COLLATE "C"), 1);
END $$;

-- Lock the first jobs of one of the tenants below a path, as far as it has room.
CREATE FUNCTION treadle.lock_line(marks treadle.mark[], demand treadle.demand, path text, tenant text, most bigint)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    room bigint := CASE WHEN most > 0 THEN treadle.tenant_room(demand, tenant) ELSE 0 END;
BEGIN
    IF room = 0 THEN
        RETURN '{}';
    END IF;
    RETURN treadle.lock_by_priority(marks, path || E'\1' || tenant, least(most, room + demand.spare)::integer);
END $$;

-- Lock the jobs of the tenants below a path, in the order to run them: the rest of `turn`, and then whole turns.
CREATE FUNCTION treadle.take_turns(
    marks treadle.mark[], demand treadle.demand, path text, turn treadle.turn, most integer
) RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    last text COLLATE "C" := coalesce(turn.tenant, '');
    names text[] := treadle.branches(marks, path, last, 2);
    name text COLLATE "C" := names[1];
    previous text COLLATE "C";
    length bigint;
    rest bigint;
    rounds bigint := 0;
    appetite bigint := 0;  -- The most jobs that one more round can bring.
    jobs tid[];
    offered tid[];
BEGIN
    IF cardinality(names) < 2 THEN
        RETURN CASE WHEN name IS NULL THEN '{}' ELSE treadle.lock_line(marks, demand, path, name, most) END;
    END IF;
    rest := greatest(treadle.weight(last) * least(turn.stride, demand.stride) - turn.taken, 0);
    offered := treadle.lock_line(marks, demand, path, last, least(rest, most));

    -- The first round goes one tenant at a time, so that a ring of thousands costs only as many as are served.
    names := '{}';
    WHILE cardinality(offered) < most AND name <> last LOOP
        length := treadle.weight(name) * demand.stride;
        jobs := treadle.lock_line(marks, demand, path, name, least(length, most - cardinality(offered)));
        offered := offered || jobs;
        IF jobs <> '{}' THEN
            names := names || name;
            appetite := appetite + CASE WHEN cardinality(jobs) = length THEN length ELSE 0 END;
        END IF;
        previous := name;
        name := (treadle.branches(marks, path, previous, 1))[1];
        EXIT WHEN (name <= last, name) <= (previous <= last, previous);  -- Round the ring, and `last` is not in it.
    END LOOP;
    IF name = last THEN
        appetite := appetite + treadle.weight(last) * demand.stride;
    END IF;

    -- Each try starts over. The jobs that this transaction has locked already are not skipped.
    WHILE appetite > 0 AND cardinality(offered) < most LOOP
        rounds := greatest(rounds, 1) + greatest(rounds / 2, ceil((most - cardinality(offered))::float8 / appetite));
        SELECT coalesce(array_agg(job ORDER BY ceil((rank - start)::float8 / size), position, rank), '{}'),
            sum(size) FILTER (WHERE rank = start + rounds * size)
        INTO offered, appetite
        FROM unnest(names || last) WITH ORDINALITY AS taker (tenant, position),
            LATERAL (
                SELECT CASE WHEN tenant = last THEN rest ELSE 0 END, treadle.weight(tenant) * demand.stride OFFSET 0
            ) AS turns (start, size),
            unnest(treadle.lock_line(marks, demand, path, tenant, least(start + rounds * size, most)))
                WITH ORDINALITY AS locked (job, rank);
    END LOOP;
    RETURN offered[:most];
END $$;

CREATE FUNCTION treadle.lock_queue(marks treadle.mark[], demand treadle.demand, path text, queue text, most integer)
RETURNS tid[] LANGUAGE sql
RETURN treadle.take_turns(
    marks, demand, path || E'\1' || queue, jsonb_populate_record(NULL::treadle.turn, (demand).turns -> queue), most
);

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

-- Lock ready jobs, in the order to run them.
CREATE FUNCTION treadle.offer(marks treadle.mark[], demand treadle.demand, most integer)
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    takers integer := most;
    queues text[];
    offered tid[];
BEGIN
    LOOP
        queues := treadle.ready_queues(marks, demand, takers);
        offered := CASE WHEN cardinality(queues) = 1
            THEN treadle.lock_queue(marks, demand, 'ready', queues[1], most)
            ELSE treadle.share_out(marks, demand, most, queues)
        END;
        IF cardinality(offered) = most OR cardinality(queues) < takers THEN
            RETURN offered;
        END IF;
        takers := 2 * takers;  -- Some had only jobs that cannot be had, which must not hold up those behind them.
    END LOOP;
END $$;

-- Queues get equal shares, and then equal shares of what some could not use.
CREATE FUNCTION treadle.share_out(marks treadle.mark[], demand treadle.demand, most integer, queues text[])
RETURNS tid[] LANGUAGE plpgsql AS $$
DECLARE
    share integer := 0;
    hungry integer := cardinality(queues);
    offered tid[] := '{}';
BEGIN
    WHILE hungry > 0 AND cardinality(offered) < most LOOP
        share := share + greatest(share / 2, ceil((most - cardinality(offered))::float8 / hungry));
        SELECT coalesce(array_agg(job ORDER BY round, turn), '{}'), count(*) FILTER (WHERE round = share)
        INTO offered, hungry
        FROM unnest(queues) WITH ORDINALITY AS taker (queue, turn),
            unnest(treadle.lock_queue(marks, demand, 'ready', queue, share)) WITH ORDINALITY AS taken (job, round);
    END LOOP;
    RETURN offered[:most];
END $$;

-- Whether some tenant with room has ready jobs for this worker, whoever may have locked them.
CREATE FUNCTION treadle.has_ready(marks treadle.mark[], demand treadle.demand) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    path text;
    low text;
    tenant text;
BEGIN
    FOREACH path IN ARRAY treadle.ready_queues(marks, demand, 1000000) LOOP
        path := E'ready\1' || path;
        low := path;
        LOOP
            tenant := split_part(treadle.next_lane(marks, low, path || E'\2'), E'\1', 3);
            EXIT WHEN tenant IS NULL;
            IF treadle.tenant_room(demand, tenant, locking => false) IS DISTINCT FROM 0 THEN
                RETURN true;
            END IF;
            low := path || E'\1' || tenant || E'\2';
        END LOOP;
    END LOOP;
    RETURN false;
END $$;
