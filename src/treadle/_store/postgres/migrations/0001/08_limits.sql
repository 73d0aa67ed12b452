-- Limits.
--
-- A line is the jobs of one key, queue and task that are parked on the limit, and its gate says when to look at them.
-- No job is stranded, because for every line one of these holds:
--
-- * its gate is due, and so the claims that can take its jobs move the first of them to the ready lanes;
-- * its first job is ready, and the gate falls due when that leaves;
-- * its key is full, and the gate falls due with time, or when a claim ends.
--
-- Gates are written, and room is used, only under the key's lock, and nobody waits for that: whoever may have made room
-- appends a stir, and the next exchange that gets the lock turns it into due gates. So the end of a claim cannot miss a
-- job that is being parked, and a caller's open transaction holds up nobody. Only a worker knows the rules, so only a
-- claim decides that a key is full.

CREATE TYPE treadle.rule AS (name text, concurrency bigint, rate bigint, "window" float8, "by" text);

CREATE TABLE treadle.gates (
    line text COLLATE "C" PRIMARY KEY,
    limit_key text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    task text COLLATE "C" NOT NULL,
    look_at float8 NOT NULL,  -- Infinity while it waits for a stir.
    full_under bigint,  -- The hash of the rule.
    turn treadle.turn
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX gates_due ON treadle.gates (task, queue, look_at);
CREATE INDEX gates_full ON treadle.gates (task, queue, full_under) WHERE full_under IS NOT NULL;

CREATE TABLE treadle.stirs (
    limit_key text COLLATE "C" NOT NULL,
    queue text COLLATE "C",  -- With the task, a line that may have no gate yet.
    task text COLLATE "C"
) WITH (autovacuum_vacuum_scale_factor = 0);
ALTER TABLE treadle.stirs REPLICA IDENTITY FULL;
CREATE INDEX stirs_by_key ON treadle.stirs (limit_key);

CREATE TABLE treadle.holds (limit_key text COLLATE "C" PRIMARY KEY, ends_at float8 NOT NULL);

-- A claim sees to the gates of the jobs that it takes or parks on their own key.
CREATE FUNCTION treadle.stir_key() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (CASE WHEN OLD.token IS NOT NULL THEN NEW.token IS NULL ELSE OLD.state = 'pending' AND (
        NEW.limit_key IS DISTINCT FROM OLD.limit_key OR NEW.finished_at IS NOT NULL OR NEW.parked_on = 'task'
    ) END) THEN
        INSERT INTO treadle.stirs VALUES (OLD.limit_key);
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER stir_keys AFTER UPDATE OR DELETE ON treadle.jobs
    FOR EACH ROW WHEN (OLD.limit_key IS NOT NULL) EXECUTE FUNCTION treadle.stir_key();

CREATE FUNCTION treadle.has_gates(key text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    path text COLLATE "C" := treadle.key_path(key);
BEGIN
    RETURN EXISTS (SELECT FROM treadle.gates WHERE line > path AND line < path || E'\2');
END $$;

-- Whether a new job has others of its key before it. Being volatile, it sees those of its own statement.
CREATE FUNCTION treadle.is_taken(key text) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM treadle.jobs
        WHERE limit_key = key COLLATE "C" AND parked_on IS NULL AND (token IS NOT NULL OR state = 'pending')
    ) OR treadle.has_gates(key);
END $$;

-- A job's key under a worker's rule. NULL if there is no rule, or if only the worker can work the key out.
CREATE FUNCTION treadle.key_under(rule jsonb, tenant text, stored text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN rule ->> 'by' IS NULL THEN rule ->> 'name'
    WHEN starts_with(stored, (rule ->> 'name') || E'\37' || tenant || E'\37') THEN stored
END;

CREATE FUNCTION treadle.limit_use(
    key text, limited jsonb, now float8,
    OUT running bigint, OUT rate_opens_at float8, OUT held_until float8, OUT room bigint, OUT opens_at float8
) LANGUAGE plpgsql AS $$
DECLARE
    rule treadle.rule := jsonb_populate_record(NULL::treadle.rule, limited);
BEGIN
    SELECT count(*), (SELECT ends_at FROM treadle.holds WHERE limit_key = key COLLATE "C" AND ends_at > now)
    INTO running, held_until
    FROM treadle.jobs WHERE limit_key = key COLLATE "C" AND parked_on IS NULL AND token IS NOT NULL;
    IF rule.rate IS NOT NULL THEN
        room := rule.rate - treadle.spent(key, now, rule."window");
        IF room <= 0 THEN
            rate_opens_at := treadle.falls_to(rule.rate - 1, key, now, rule."window");
        END IF;
    END IF;
    room := CASE WHEN held_until IS NULL THEN greatest(least(room, rule.concurrency - running, 1000000), 0) ELSE 0 END;
    opens_at := CASE WHEN running >= rule.concurrency THEN 'infinity' ELSE greatest(rate_opens_at, held_until) END;
END $$;

-- Turn a batch of stirs into due gates. True if it got to any.
CREATE FUNCTION treadle.heed_stirs(now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    key text COLLATE "C" := '';
    heeded integer := 0;
BEGIN
    WHILE heeded < 1000 LOOP
        SELECT limit_key INTO key FROM treadle.stirs WHERE limit_key > key ORDER BY limit_key LIMIT 1;
        EXIT WHEN NOT FOUND;
        CONTINUE WHEN NOT treadle.try_lock('treadle.gates', key);
        heeded := heeded + 1;
        WITH gone AS (DELETE FROM treadle.stirs WHERE limit_key = key RETURNING queue, task)
        INSERT INTO treadle.gates
        SELECT DISTINCT treadle.line(key, queue, task), key, queue, task, now FROM gone WHERE task IS NOT NULL
        ON CONFLICT DO NOTHING;
        UPDATE treadle.gates SET look_at = now, full_under = NULL
        WHERE line > treadle.key_path(key) AND line < treadle.key_path(key) || E'\2' AND look_at > now;
    END LOOP;
    RETURN heeded > 0;
END $$;

-- Each task and queue that has gates.
CREATE FUNCTION treadle.gated(OUT task text, OUT queue text) RETURNS SETOF record LANGUAGE plpgsql STABLE AS $$
BEGIN
    task := '';
    queue := '';
    LOOP
        -- No name has this character. Starting just after a pair, an index scan would read all of that pair first.
        SELECT gate.task, gate.queue INTO task, queue FROM treadle.gates AS gate
        WHERE (gate.task, gate.queue) >= (gated.task COLLATE "C", gated.queue || E'\1' COLLATE "C")
        ORDER BY gate.task, gate.queue LIMIT 1;
        EXIT WHEN NOT FOUND;
        RETURN NEXT;
    END LOOP;
END $$;

-- Move to the ready lanes what a claim could take of one line. Returns how many jobs that was.
CREATE FUNCTION treadle.open_gate(gate treadle.gates, demand treadle.demand, now float8)
RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    rule jsonb := demand.limits -> gate.task;
    tenants text[] := treadle.branches('{}', gate.line, '', 2);
    most integer := demand.slots + demand.ahead;
    use record;
    jobs tid[] := '{}';
    tenant text;
BEGIN
    IF treadle.key_under(rule, tenants[1], gate.limit_key) = gate.limit_key THEN
        use := treadle.limit_use(gate.limit_key, rule, now);
        IF use.room = 0 THEN
            UPDATE treadle.gates SET look_at = use.opens_at, full_under = jsonb_hash_extended(rule, 0)
            WHERE line = gate.line;
            RETURN 0;
        END IF;
        -- One more than the slots, or a worker that lives on held jobs would never meet one that it cannot hold.
        most := least(use.room, demand.slots + 1);
    END IF;
    IF cardinality(tenants) = 1 THEN
        jobs := treadle.lock_by_priority('{}', gate.line || E'\1' || tenants[1], most);
    ELSIF cardinality(tenants) > 1 THEN
        demand.stride := 1;
        jobs := treadle.take_turns('{}', demand, gate.line, gate.turn, most);
    END IF;
    FOR tenant IN
        UPDATE treadle.jobs AS job SET parked_on = NULL, moved_by = DEFAULT
        FROM unnest(jobs) AS place WHERE ctid = place RETURNING job.tenant
    LOOP
        gate.turn := (tenant, CASE WHEN tenant = (gate.turn).tenant THEN (gate.turn).taken + 1 ELSE 1 END, 1);
    END LOOP;
    IF treadle.next_lane('{}', gate.line, gate.line || E'\2') IS NULL THEN
        DELETE FROM treadle.gates WHERE line = gate.line;
    ELSE
        -- With several tenants it stays due: one whose job is ready may be in no position to run it.
        UPDATE treadle.gates SET full_under = NULL, turn = gate.turn,
            look_at = CASE WHEN cardinality(tenants) = 1 AND jobs <> '{}' THEN 'infinity' ELSE now END
        WHERE line = gate.line;
    END IF;
    RETURN cardinality(jobs);
END $$;

-- Look at a batch of the due gates of this worker's tasks and queues. `left_some` if another claim should follow.
CREATE FUNCTION treadle.open_gates(demand treadle.demand, now float8, OUT looked boolean, OUT left_some boolean)
LANGUAGE plpgsql AS $$
DECLARE
    most CONSTANT integer := 50 + 2 * demand.slots;  -- Claims themselves may leave two due for each slot.
    offered integer := 0;
    place record;
    due text[];
    key text;
    gate treadle.gates;
BEGIN
    looked := false;
    left_some := EXISTS (SELECT FROM treadle.stirs);  -- Whoever is heeding them may commit just after this look.
    FOR place IN SELECT * FROM treadle.gated() WHERE demand.tasks ? task AND treadle.serves(demand, queue) LOOP
        due := ARRAY(
            SELECT limit_key FROM treadle.gates WHERE task = place.task AND queue = place.queue AND look_at <= now
            ORDER BY look_at LIMIT most
        );
        left_some := left_some OR cardinality(due) = most;
        FOREACH key IN ARRAY due LOOP
            IF offered >= 1000 OR NOT treadle.try_lock('treadle.gates', key) THEN
                left_some := true;
                CONTINUE;
            END IF;
            SELECT * INTO gate FROM treadle.gates WHERE line = treadle.line(key, place.queue, place.task);
            IF FOUND THEN
                offered := offered + treadle.open_gate(gate, demand, now);
                looked := true;
            END IF;
        END LOOP;
    END LOOP;
END $$;

-- After a claim has taken or parked jobs: spend their keys' rates, and set the gates. True if it left any due.
CREATE FUNCTION treadle.close_gates(demand treadle.demand, now float8, keys text[], tasks text[], taken integer[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    rule jsonb;
    use record;
    left_due boolean := false;
BEGIN
    FOR i IN 1 .. cardinality(keys) LOOP
        rule := demand.limits -> tasks[i];
        IF taken[i] > 0 AND rule ->> 'rate' IS NOT NULL THEN
            PERFORM treadle.spend(keys[i], taken[i], now, (rule ->> 'window')::float8);
        END IF;
        CONTINUE WHEN NOT treadle.has_gates(keys[i]);
        use := treadle.limit_use(keys[i], rule, now);
        UPDATE treadle.gates SET look_at = CASE WHEN use.room = 0 THEN use.opens_at ELSE now END,
            full_under = CASE WHEN use.room = 0 THEN jsonb_hash_extended(rule, 0) END
        WHERE line > treadle.key_path(keys[i]) AND line < treadle.key_path(keys[i]) || E'\2'
            AND demand.limits -> task = rule;
        left_due := left_due OR use.room > 0;
    END LOOP;
    RETURN left_due;
END $$;

-- When time will next bring room for this worker.
CREATE FUNCTION treadle.next_opening(demand treadle.demand, now float8) RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT min((
            SELECT look_at FROM treadle.gates WHERE task = place.task AND queue = place.queue AND look_at > now
            ORDER BY look_at LIMIT 1
        ))
        FROM treadle.gated() AS place WHERE demand.tasks ? task AND treadle.serves(demand, queue)
    );
END $$;

-- Stir a batch of the keys that were full under another rule than some live worker's. Returns how many.
CREATE FUNCTION treadle.doubt_gates(now float8) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    doubted integer;
BEGIN
    WITH live AS MATERIALIZED (
        SELECT convert_from(profile, 'UTF8')::jsonb AS profile FROM treadle.workers WHERE lease_ends_at > now
    ), rules AS MATERIALIZED (
        SELECT DISTINCT task, queue, jsonb_hash_extended(coalesce(profile -> 'limits' -> task, 'null'), 0) AS rule
        FROM treadle.gated(), live
        WHERE profile -> 'tasks' ? task AND (profile ->> 'queues' IS NULL OR profile -> 'queues' ? queue)
    )
    INSERT INTO treadle.stirs
    SELECT limit_key FROM rules, LATERAL (
        (
            SELECT limit_key FROM treadle.gates WHERE task = rules.task AND queue = rules.queue AND full_under < rule
            ORDER BY full_under
        ) UNION ALL (
            SELECT limit_key FROM treadle.gates WHERE task = rules.task AND queue = rules.queue AND full_under > rule
            ORDER BY full_under
        )
    ) AS gate LIMIT 1000;
    GET DIAGNOSTICS doubted = ROW_COUNT;
    RETURN doubted;
END $$;
