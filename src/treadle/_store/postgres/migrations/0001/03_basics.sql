-- A caller's snapshot may be older than the store, and then sees no row in meta.
CREATE FUNCTION treadle.now() RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN date_part('epoch', statement_timestamp()) + coalesce((SELECT clock_shift FROM treadle.meta), 0);
END $$;

-- Every transaction of the store's own starts with this. A queue's statistics are always out of date, so the planner is
-- left one choice: look rows up, in an index's order. JIT would take the penalty of a lone scan for a costly plan.
--
-- For the same reason jobs are joined on `id = ANY (ARRAY[...])`. On `id = ...` a planner that believes the table to be
-- empty reads the whole primary key.
CREATE FUNCTION treadle.pin_plans(lock_timeout text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    setting text;
BEGIN
    FOREACH setting IN ARRAY
        '{enable_seqscan, enable_bitmapscan, enable_hashjoin, enable_mergejoin, enable_sort, jit}'::text[]
    LOOP
        setting := set_config(setting, 'off', true);
    END LOOP;
    setting := set_config('plan_cache_mode', 'force_generic_plan', true);
    setting := set_config('max_parallel_workers_per_gather', '0', true);
    setting := set_config('lock_timeout', lock_timeout, true);
END $$;

CREATE FUNCTION treadle.ring(topics text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('treadle.' || topic, '') FROM unnest(topics) AS topic;
END $$;

-- Locks are waited for in one order, that of the ids, and before any other. All other row locks are taken by skipping.
CREATE FUNCTION treadle.lock_jobs(ids text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM treadle.jobs WHERE id = ANY (ids) ORDER BY id FOR UPDATE;
END $$;

-- Names share locks, since the server has room for only some thousands.
CREATE FUNCTION treadle.stripe(name text) RETURNS integer LANGUAGE sql IMMUTABLE RETURN hashtext(name) & 511;

CREATE FUNCTION treadle.try_lock(scope text, name text) RETURNS boolean LANGUAGE sql
RETURN pg_try_advisory_xact_lock(hashtext(scope), treadle.stripe(name));
