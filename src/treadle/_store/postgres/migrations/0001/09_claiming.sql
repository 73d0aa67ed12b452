-- Moving jobs into the ready lanes, and out of them to a worker. Nothing here waits for a lock.

CREATE TYPE treadle.picked AS (
    -- The rows that a claim met, by what is to become of them.
    claimed tid[], expired tid[], unknown tid[], limited tid[], unkeyed tid[],
    useless integer,  -- How many of them take no slot, with those whose key another claim has locked.
    keys text[], key_tasks text[], key_claims integer[],
    lanes text[],
    full_up boolean
);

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

-- Take back jobs that other workers did not know, before they can park them again. Returns the lanes that they left.
CREATE FUNCTION treadle.take_back(marks treadle.mark[], demand treadle.demand) RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    path text;
    name text;
    parked tid[] := '{}';
    lanes text[];
BEGIN
    FOREACH path IN ARRAY treadle.branches(marks, 'unknown', '', 1000000) LOOP
        CONTINUE WHEN NOT demand.tasks ? path;
        path := E'unknown\1' || path;
        FOREACH name IN ARRAY treadle.branches(marks, path, '', 1000000) LOOP
            CONTINUE WHEN NOT treadle.serves(demand, name);
            parked := parked || treadle.lock_queue(marks, demand, path, name, demand.slots + demand.ahead);
        END LOOP;
    END LOOP;
    IF parked = '{}' THEN
        RETURN '{}';
    END IF;
    lanes := ARRAY(SELECT DISTINCT lane FROM treadle.jobs WHERE ctid = ANY (parked));
    UPDATE treadle.jobs SET parked_on = NULL, moved_by = DEFAULT WHERE ctid = ANY (parked);
    RETURN lanes;
END $$;

CREATE FUNCTION treadle.inspect(demand treadle.demand, now float8) RETURNS TABLE (
    place tid, lane text, task text, tenant text, limit_key text, late boolean, known boolean, may_wait boolean,
    size bigint
) LANGUAGE sql STABLE AS $$
    SELECT ctid, lane, task, tenant, limit_key, expires_at <= now IS TRUE, demand.tasks ? task,
        holdable AND interruptions = 0 AND demand.tasks -> task = 'true',
        octet_length(payload)::bigint + coalesce(octet_length(history), 0) + coalesce(octet_length(meta), 0)
    FROM treadle.jobs
$$;

-- Go through an offer until the worker has all that it may take. Mostly it may take it all, and one look shows that.
CREATE FUNCTION treadle.sift(offered tid[], demand treadle.demand, now float8, OUT picked treadle.picked)
LANGUAGE plpgsql AS $$
DECLARE
    wanted CONSTANT integer := demand.slots + demand.ahead;
    bytes bigint := 64000000;  -- The answer is one value, and a value holds 1 GB.
    plain boolean;
    job record;
    key text;
    key_rooms bigint[] := '{}';  -- NULL where another claim has the lock.
    tenants text[] := '{}';
    tenant_rooms bigint[] := '{}';  -- NULL where there is no limit.
    k integer;
    t integer;
BEGIN
    picked := ROW('{}', '{}', '{}', '{}', '{}', 0, '{}', '{}', '{}', '{}', false)::treadle.picked;
    IF offered = '{}' THEN
        RETURN;
    END IF;
    SELECT array_agg(DISTINCT lane), sum(size) < bytes AND bool_and(
        known AND NOT late AND NOT demand.limits ? task AND (may_wait OR cardinality(offered) <= demand.slots)
    )
    INTO picked.lanes, plain FROM treadle.inspect(demand, now) WHERE place = ANY (offered);
    FOREACH key IN ARRAY picked.lanes LOOP
        EXIT WHEN NOT plain;
        plain := treadle.tenant_room(demand, split_part(key, E'\1', 3)) IS NULL;
    END LOOP;
    IF plain THEN
        picked.claimed := offered[:wanted];
        picked.full_up := cardinality(offered) >= wanted;
        RETURN;
    END IF;

    FOR job IN SELECT * FROM unnest(offered) AS place JOIN treadle.inspect(demand, now) AS found USING (place) LOOP
        key := treadle.key_under(demand.limits -> job.task, job.tenant, job.limit_key);
        k := array_position(picked.keys, key);
        IF k IS NULL AND key IS NOT NULL AND NOT job.late THEN
            k := cardinality(picked.keys) + 1;
            picked.keys[k] := key;
            picked.key_tasks[k] := job.task;
            picked.key_claims[k] := 0;
            key_rooms[k] := CASE WHEN treadle.try_lock('treadle.gates', key)
                THEN (treadle.limit_use(key, demand.limits -> job.task, now)).room END;
        END IF;
        t := array_position(tenants, job.tenant);
        IF t IS NULL THEN
            t := cardinality(tenants) + 1;
            tenants[t] := job.tenant;
            tenant_rooms[t] := treadle.tenant_room(demand, job.tenant);
        END IF;

        IF job.late THEN
            picked.expired := picked.expired || job.place;
        ELSIF NOT job.known THEN
            picked.unknown := picked.unknown || job.place;
        ELSIF key IS NULL AND demand.limits ? job.task THEN
            picked.unkeyed := picked.unkeyed || job.place;
            bytes := bytes - job.size;
        ELSIF picked.key_claims[k] >= key_rooms[k] THEN
            picked.limited := picked.limited || job.place;
        ELSIF key IS NOT NULL AND key_rooms[k] IS NULL THEN
            picked.useless := picked.useless + 1;
        ELSIF tenant_rooms[t] = 0 THEN
            CONTINUE;
        ELSIF cardinality(picked.claimed) < demand.slots
            OR job.may_wait AND key IS NULL AND tenant_rooms[t] IS NULL
        THEN
            picked.claimed := picked.claimed || job.place;
            picked.full_up := cardinality(picked.claimed) = wanted;
            tenant_rooms[t] := tenant_rooms[t] - 1;
            bytes := bytes - job.size;
            IF key IS NOT NULL THEN
                picked.key_claims[k] := picked.key_claims[k] + 1;
            END IF;
        ELSE
            picked.full_up := true;
        END IF;
        EXIT WHEN picked.full_up OR bytes < 0;
    END LOOP;

    picked.useless := picked.useless
        + cardinality(picked.expired || picked.unknown || picked.limited || picked.unkeyed);
    SELECT coalesce(array_agg(name), '{}'), array_agg(task), array_agg(claims)
    INTO picked.keys, picked.key_tasks, picked.key_claims
    FROM unnest(picked.keys, picked.key_tasks, picked.key_claims, key_rooms) AS met (name, task, claims, room)
    WHERE room IS NOT NULL;
END $$;

-- Ask for more until enough of the offer can be claimed, or a batch of it cannot.
CREATE FUNCTION treadle.pick(marks treadle.mark[], demand treadle.demand, now float8, OUT picked treadle.picked)
LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        picked := treadle.sift(treadle.offer(marks, demand, demand.slots + demand.ahead + demand.spare), demand, now);
        EXIT WHEN picked.full_up OR picked.useless <= demand.spare OR picked.useless >= 1000;
        demand.spare := least(4 * picked.useless, 999);
    END LOOP;
END $$;

-- The first `slots` start. The one plan that is left loops over the places, so the jobs come in their order.
CREATE FUNCTION treadle.take(places tid[], slots integer, demand treadle.demand, now float8)
RETURNS treadle.claimed LANGUAGE plpgsql AS $$
DECLARE
    claimed treadle.claimed;
BEGIN
    WITH taken AS (
        UPDATE treadle.jobs SET
            state = CASE WHEN rank <= slots THEN 'running' ELSE state END,
            started_at = CASE WHEN rank <= slots THEN now END,
            unique_digest = CASE WHEN rank > slots THEN unique_digest END,
            limit_key = CASE
                WHEN demand.limits ? task THEN treadle.key_under(demand.limits -> task, tenant, limit_key)
            END,
            capped = demand.max_concurrent IS NOT NULL AND tenant <> 'default',
            worker = demand.worker, token = demand.token, revoked = false, lent = false, moved_by = DEFAULT,
            progress = NULL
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

-- `close_gates` says when the new gates are due.
CREATE FUNCTION treadle.park(places tid[], demand treadle.demand) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH parked AS (
        UPDATE treadle.jobs SET parked_on = 'limit', moved_by = DEFAULT,
            limit_key = treadle.key_under(demand.limits -> task, tenant, limit_key)
        WHERE ctid = ANY (places) RETURNING limit_key, queue, task
    )
    INSERT INTO treadle.gates
    SELECT treadle.line(limit_key, queue, task), *, 0 FROM (SELECT DISTINCT * FROM parked) AS line
    ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION treadle.claim(
    demand treadle.demand, now float8, gated boolean, INOUT book treadle.bookmark, INOUT topics text[],
    OUT claimed treadle.claimed, OUT unkeyed treadle.claimed, OUT expired boolean, OUT ask_again float8
) LANGUAGE plpgsql AS $$
DECLARE
    taken_back text[] := treadle.take_back(book.marks, demand);
    looked boolean := false;
    left_some boolean := false;
    picked treadle.picked;
    moved tid[];
    used text;
BEGIN
    IF gated THEN
        SELECT * INTO looked, left_some FROM treadle.open_gates(demand, now);
    END IF;
    IF taken_back <> '{}' OR gated THEN  -- Another claim may have opened a gate since the bookmark was refreshed.
        book := treadle.refresh(book, now);
    END IF;
    picked := treadle.pick(book.marks, demand, now);
    IF picked.claimed <> '{}' THEN
        claimed := treadle.take(picked.claimed, demand.slots, demand, now);
    END IF;
    IF picked.unkeyed <> '{}' THEN
        unkeyed := treadle.take(picked.unkeyed, 0, demand, now);
    END IF;
    expired := picked.expired <> '{}';
    IF expired THEN
        PERFORM treadle.expire(picked.expired, now);
        topics := topics || '{results}';
    END IF;
    IF picked.unknown <> '{}' THEN
        UPDATE treadle.jobs SET parked_on = 'task', moved_by = DEFAULT WHERE ctid = ANY (picked.unknown);
        topics := topics || '{jobs}';
    END IF;
    IF picked.limited <> '{}' THEN
        PERFORM treadle.park(picked.limited, demand);
    END IF;
    IF picked.keys <> '{}' THEN
        left_some := treadle.close_gates(demand, now, picked.keys, picked.key_tasks, picked.key_claims) OR left_some;
    END IF;
    IF gated OR picked.limited <> '{}' THEN
        ask_again := treadle.next_opening(demand, now);
    END IF;
    IF cardinality(taken_back || picked.lanes) <= 15 THEN  -- More would push each other out before they were of use.
        FOREACH used IN ARRAY taken_back || picked.lanes LOOP
            book.marks := treadle.add_mark(book.marks, used, now);
        END LOOP;
    END IF;

    IF NOT picked.full_up AND (cardinality(picked.claimed) < demand.slots OR picked.claimed = '{}') THEN
        IF picked.lanes <> '{}' THEN
            book.marks := treadle.advance(book.marks);
        END IF;
        -- Jobs are left if the claim was cut short, if those that it brought to the ready lanes were of no use, or if
        -- others have locked them. Those others may not take them all, and would wake nobody.
        IF left_some OR picked.useless > 0 AND taken_back <> '{}' OR EXISTS (SELECT FROM treadle.stirs)
            OR treadle.has_ready(book.marks, demand)
        THEN
            moved := picked.claimed || picked.expired || picked.unknown || picked.limited || picked.unkeyed;
            ask_again := least(ask_again, now + CASE WHEN looked OR moved <> '{}' THEN 0 ELSE 0.02 END);
        END IF;
    END IF;
END $$;
