-- Where jobs wait for room under a limit key (L3 to L9), or for a worker that knows their task (C7).
--
-- No job waits for ever, because one of these is true of every waitlist:
--
-- * Its recheck is due, so the next claim that can take its jobs makes the first of them ready.
-- * Its key is one tenant's, its first job is ready, and the recheck falls due when that job leaves its ready list.
-- * Its key is full, and the recheck falls due with time, or when a claim ends.
--
-- A waitlist's row is written only under its key's lock, and nobody waits for that. Whoever adds a job or may have
-- made room appends a recheck request, and the next exchange that gets the lock applies it. So the end of a claim
-- cannot miss a job that is moving to the waitlist, and a caller's open transaction holds up nobody.

-- Make the waitlists due that a batch of requests is about, and advance their ordered keys. Return whether there were
-- any requests that it could apply.
CREATE FUNCTION treadle.apply_recheck_requests(now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    -- The rows are bounded and not only the keys, because each enqueue adds one for as long as no worker runs.
    keys text[] := ARRAY(
        SELECT limit_key FROM (
            SELECT DISTINCT * FROM (SELECT limit_key FROM treadle.recheck_requests ORDER BY 1 LIMIT 1000) AS first
        ) AS asked
        WHERE treadle.try_lock('treadle.waitlists', limit_key)
    );
    ordered text[] := ARRAY(SELECT key FROM unnest(keys) AS key WHERE treadle.is_ordered(key));
    locked text[];
BEGIN
    WITH applied AS (
        DELETE FROM treadle.recheck_requests
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM treadle.recheck_requests WHERE limit_key = ANY (keys) LIMIT 1000))
        RETURNING limit_key, queue, task
    ), created AS (
        INSERT INTO treadle.waitlists (path, limit_key, queue, task, recheck_at)
        SELECT DISTINCT treadle.waitlist_path(limit_key, queue, task), limit_key, queue, task, now
        FROM applied WHERE task IS NOT NULL ON CONFLICT DO NOTHING
    )
    UPDATE treadle.waitlists SET recheck_at = now, full_under = NULL
    WHERE limit_key = ANY (array_remove(keys, '')) AND recheck_at - now > 0;
    IF ordered <> '{}' THEN
        locked := (treadle.advance(ordered)).locked;
        INSERT INTO treadle.recheck_requests (limit_key) SELECT unnest(locked);
    END IF;
    RETURN cardinality(keys) > coalesce(cardinality(locked), 0);
END $$;

-- Set the rechecks of these locked keys by the room that they have now.
CREATE FUNCTION treadle.schedule_rechecks(keys text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE treadle.waitlists AS waitlist SET (recheck_at, full_under) = (
        SELECT coalesce(min(opens_at), least(waitlist.recheck_at, now)), min(treadle.rule_hash(rule))
        FROM treadle.limits AS rule, treadle.limit_use(limit_key, rule, now)
        WHERE rule.task = waitlist.task AND treadle.key_fits(rule, limit_key) AND room = 0
    )
    WHERE limit_key = ANY (keys);
END $$;

-- The tasks that have waitlists, with one seek for each.
CREATE FUNCTION treadle.waitlisted_tasks() RETURNS SETOF text LANGUAGE sql STABLE AS $$
    WITH RECURSIVE each (task) AS (
        SELECT min(task) FROM treadle.waitlists
        UNION ALL SELECT (SELECT min(task) FROM treadle.waitlists WHERE task > each.task) FROM each WHERE task NOTNULL
    )
    SELECT task FROM each WHERE task NOTNULL
$$;

-- Of each task that the request knows, the first `most` waitlists in its unpaused queues whose recheck is in a range.
-- A request without tasks knows all.
CREATE FUNCTION treadle.next_rechecks(request treadle.request, later_than float8, until float8, most integer)
RETURNS SETOF treadle.waitlists LANGUAGE plpgsql STABLE AS $$
DECLARE
    known text COLLATE "C";
    served text COLLATE "C";
BEGIN
    FOR known IN SELECT name FROM treadle.waitlisted_tasks() AS name WHERE name = ANY (request.tasks) IS NOT false LOOP
        IF request.queues IS NULL AND request.paused = '{}' THEN
            RETURN QUERY SELECT * FROM treadle.waitlists
            WHERE task = known AND recheck_at > later_than AND recheck_at <= until AND recheck_at < 'infinity'
            ORDER BY recheck_at LIMIT most;
            CONTINUE;
        END IF;
        served := '';
        LOOP  -- Going queue by queue, it reads none of the waitlists in the queues that it leaves out.
            served := (SELECT queue FROM treadle.waitlists WHERE task = known AND queue > served ORDER BY 1 LIMIT 1);
            EXIT WHEN served IS NULL;
            CONTINUE WHEN served = ANY (request.paused) OR served <> ALL (request.queues);
            RETURN QUERY SELECT * FROM treadle.waitlists
            WHERE task = known AND queue = served AND recheck_at > later_than AND recheck_at <= until
            ORDER BY recheck_at LIMIT most;
        END LOOP;
    END LOOP;
END $$;

-- Delete a locked waitlist if it has only the jobs that are leaving it, and return whether it did. This uses no marks,
-- since they are older than the lock and would hide a job that has come in between.
CREATE FUNCTION treadle.drop_if_emptied(name text, leaving integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM treadle.waitlists WHERE path = name COLLATE "C" AND (
        SELECT true FROM treadle.entries WHERE list > name COLLATE "C" AND list < name || E'\2' COLLATE "C"
        ORDER BY list LIMIT 1 OFFSET leaving
    ) IS NULL;
    RETURN FOUND;
END $$;

-- The next tenants of a waitlist that have room, in turn.
CREATE FUNCTION treadle.tenants_in_turn(
    waitlist treadle.waitlists, request treadle.request, marks treadle.mark[], most integer, OUT tenants text[]
) LANGUAGE plpgsql AS $$
DECLARE
    tenant text;
BEGIN
    tenants := '{}';
    WHILE cardinality(tenants) < most LOOP
        tenant := split_part(treadle.next_in_turn(marks, waitlist.path, waitlist.turn, tenant), E'\1', 5);
        EXIT WHEN tenant IS NULL;
        IF treadle.tenant_room(request, tenant, false) IS DISTINCT FROM 0 THEN
            tenants := tenants || tenant;
        END IF;
    END LOOP;
END $$;

-- Lock the entries of a waitlist that a claim could take, and set the next recheck. The key must be locked.
CREATE FUNCTION treadle.recheck(
    waitlist treadle.waitlists, rule treadle.limits, request treadle.request, marks treadle.mark[], budget integer,
    OUT places tid[], OUT stays_due boolean
) LANGUAGE plpgsql AS $$
DECLARE
    is_limited CONSTANT boolean := treadle.key_fits(rule, waitlist.limit_key);
    has_one_tenant CONSTANT boolean := is_limited AND rule."by" IS NOT NULL;
    share integer := request.slots + request.prefetch;  -- Without a limit, any of the tenants may fill the claim.
    tenants text[];
    tenant text;
    use record;
BEGIN
    places := '{}';
    stays_due := false;
    IF is_limited THEN
        use := treadle.limit_use(waitlist.limit_key, rule, request.now);
        IF use.room = 0 THEN
            UPDATE treadle.waitlists SET recheck_at = use.opens_at, full_under = treadle.rule_hash(rule)
            WHERE path = waitlist.path;
            RETURN;
        END IF;
        -- A worker whose prefetched jobs fill each free slot asks for no slots, and may not prefetch this job (C4).
        -- One extra job makes its claims stop there, until it has a slot to offer.
        budget := least(budget, use.room, request.slots + 1);
    END IF;
    tenants := CASE WHEN has_one_tenant THEN ARRAY[split_part(waitlist.limit_key, E'\37', 2)]
        ELSE treadle.tenants_in_turn(waitlist, request, marks, CASE WHEN is_limited THEN budget ELSE 16 END) END;
    IF is_limited THEN
        share := ceil(budget::float8 / greatest(cardinality(tenants), 1));
    END IF;
    FOREACH tenant IN ARRAY tenants LOOP
        EXIT WHEN cardinality(places) = budget;
        share := least(share, budget - cardinality(places));
        places := places || (treadle.lock_entries(marks, waitlist.path || E'\1' || tenant, share, request)).places;
        waitlist.turn := tenant || E'\2';
    END LOOP;

    IF cardinality(places) < budget AND treadle.drop_if_emptied(waitlist.path, cardinality(places)) THEN
        RETURN;
    END IF;
    -- With several tenants it stays due, because one whose job is ready may have more urgent jobs to run first.
    stays_due := NOT has_one_tenant OR places = '{}';
    UPDATE treadle.waitlists SET full_under = NULL, turn = waitlist.turn,
        recheck_at = CASE WHEN stays_due THEN request.now ELSE 'infinity' END
    WHERE path = waitlist.path;
END $$;

-- Recheck a batch of the waitlists that are due for this worker, and make their first jobs ready.
CREATE FUNCTION treadle.recheck_waitlists(
    request treadle.request, INOUT marks treadle.mark[], OUT changed boolean, OUT was_locked boolean
) LANGUAGE plpgsql AS $$
DECLARE
    waitlist treadle.waitlists;
    rule treadle.limits;
    step record;
    places tid[] := '{}';
    lists text[];
BEGIN
    changed := false;
    was_locked := false;
    -- Claims themselves may make two waitlists due for each slot.
    FOR waitlist IN SELECT * FROM treadle.next_rechecks(request, '-infinity', request.now, 50 + 2 * request.slots) LOOP
        EXIT WHEN cardinality(places) = 1000;
        IF NOT treadle.try_lock('treadle.waitlists', waitlist.limit_key) THEN
            was_locked := true;
            CONTINUE;
        END IF;
        IF rule.task IS DISTINCT FROM waitlist.task THEN
            rule := treadle.rule_of(waitlist.task);
        END IF;
        step := treadle.recheck(waitlist, rule, request, marks, 1000 - cardinality(places));
        places := places || step.places;
        changed := changed OR step.places <> '{}' OR NOT step.stays_due;
    END LOOP;
    IF places <> '{}' THEN
        WITH made_ready AS (
            UPDATE treadle.entries SET kind = 'ready', had_turn = true, moved_in = DEFAULT,
                list = treadle.list_below(treadle.ready_path(queue), tenant, priority)
            WHERE ctid = ANY (places) RETURNING tenant, queue, task, limit_key
        ), counted AS (
            INSERT INTO treadle.count_deltas (tenant, queue, task, state, ready, unknown)
            SELECT tenant, queue, task, 'pending', count(*), count(limit_key) - count(*)
            FROM made_ready GROUP BY 1, 2, 3
        )
        SELECT ARRAY(SELECT DISTINCT list FROM treadle.entries WHERE ctid = ANY (places)) INTO lists;
        IF cardinality(lists) <= 2 THEN  -- Marks on many waitlists would push out those on the ready lists.
            marks := treadle.add_marks(marks, lists, request.now);
        END IF;
    END IF;
END $$;

-- Request a recheck of a batch of the keys that were full under another rule than their task has now (L9).
CREATE FUNCTION treadle.recheck_changed_rules() RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    requested integer;
BEGIN
    INSERT INTO treadle.recheck_requests (limit_key)
    SELECT limit_key FROM treadle.waitlisted_tasks() AS name, treadle.rule_hash(treadle.rule_of(name)) AS hash,
    LATERAL (
        (SELECT limit_key FROM treadle.waitlists WHERE task = name AND full_under < hash ORDER BY full_under)
        UNION ALL (SELECT limit_key FROM treadle.waitlists WHERE task = name AND full_under > hash ORDER BY full_under)
    ) AS waitlist LIMIT 1000;
    GET DIAGNOSTICS requested = ROW_COUNT;
    RETURN requested;
END $$;
