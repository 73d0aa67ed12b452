-- How much room a limit key or a tenant has (L1, F4). It stays true only for whoever holds the name's advisory lock.

-- A task that has no rule gets a row of NULLs.
CREATE FUNCTION treadle.rule_of(limited text, OUT rule treadle.limits) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT * INTO rule FROM treadle.limits WHERE task = limited COLLATE "C";
END $$;

CREATE FUNCTION treadle.rule_hash(rule treadle.limits) RETURNS bigint LANGUAGE sql STABLE
RETURN hashtextextended(
    concat_ws(E'\1', (rule).name, (rule).concurrency, '', (rule).rate, (rule)."by", (rule).ordered),
    coalesce((rule).revision, 0)
) # hashfloat8extended(coalesce((rule)."window", 0), 0);

-- The key that a job counts under. It is NULL if there is no rule, or if only a worker can work the key out.
CREATE FUNCTION treadle.key_under(rule treadle.limits, tenant text, stored text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN (rule)."by" IS NULL AND NOT (rule).ordered THEN (rule).name
    WHEN (rule)."by" IS NULL THEN CASE WHEN stored = E'\36' || (rule).name THEN stored END
    WHEN starts_with(stored, CASE WHEN (rule).ordered THEN E'\36' ELSE '' END
        || (rule).name || E'\37' || tenant || E'\37')
    THEN stored
END;

-- The rule with the numbers that are in force for a key (L10).
CREATE FUNCTION treadle.overridden(INOUT rule treadle.limits, key text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    override jsonb;
BEGIN
    FOR override IN
        SELECT convert_from(value, 'UTF8') FROM treadle.documents WHERE kind = 'limit'
            AND name = ANY (ARRAY[rule.name, rule.name || E'\37' || btrim(split_part(key, E'\37', 3), '"')])
        ORDER BY name
    LOOP
        rule := jsonb_populate_record(rule, CASE WHEN rule.ordered THEN override - 'concurrency' ELSE override END);
    END LOOP;
END $$;

CREATE FUNCTION treadle.key_fits(rule treadle.limits, key text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN (treadle.key_under(rule, split_part(key, E'\37', 2), key) = key) IS TRUE;

CREATE FUNCTION treadle.limit_use(
    key text, rule treadle.limits, now float8,
    OUT running bigint, OUT rate_opens_at float8, OUT held_until float8, OUT room bigint, OUT opens_at float8,
    OUT has_waitlist boolean, OUT rate_window float8
) LANGUAGE plpgsql AS $$
DECLARE
    rate_name CONSTANT text := ltrim(key, E'\36');  -- What was spent still counts once the limit is made ordered.
BEGIN
    rule := treadle.overridden(rule, key);
    SELECT count(*), (SELECT nullif(greatest(ends_at, now), now) FROM treadle.holds WHERE limit_key = key COLLATE "C"),
        EXISTS (SELECT FROM treadle.waitlists WHERE limit_key = key COLLATE "C")
    INTO running, held_until, has_waitlist
    FROM treadle.jobs WHERE limit_key = key COLLATE "C" AND token IS NOT NULL;
    IF rule.rate IS NOT NULL THEN
        rate_window := rule."window";
        room := rule.rate - treadle.spent(rate_name, now, rule."window");
        IF room <= 0 THEN
            -- A sweep may have deleted the oldest spends since they were counted.
            rate_opens_at := coalesce(treadle.falls_to(rule.rate - 1, rate_name, now, rule."window"), now);
        END IF;
    END IF;
    room := CASE WHEN held_until IS NULL THEN greatest(least(room, rule.concurrency - running, 1000000), 0) ELSE 0 END;
    opens_at := CASE WHEN running >= rule.concurrency THEN 'infinity' ELSE greatest(rate_opens_at, held_until) END;
END $$;

-- A tenant's claims that are not lent. The default tenant has no index, so that users without tenants pay for none.
CREATE FUNCTION treadle.tenant_claims(whose text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    prefetched bigint := (
        SELECT coalesce(sum(jobs), 0) FROM treadle.prefetches WHERE tenant = whose COLLATE "C" AND NOT lent
    );
BEGIN
    -- The batches are read first, so a claim that is being unpacked may count twice but is never missed.
    IF whose = 'default' THEN
        RETURN prefetched + count(*) FROM treadle.jobs WHERE worker IS NOT NULL AND tenant = 'default' AND NOT lent;
    END IF;
    RETURN prefetched + count(*) FROM treadle.jobs
    WHERE claimed_in IS NOT NULL AND tenant <> 'default' AND tenant = whose COLLATE "C" AND NOT lent;
END $$;

-- How many more claims a tenant may have, or NULL for any number. With `locking`, a tenant whose lock another claim
-- holds has no room.
CREATE FUNCTION treadle.tenant_room(request treadle.request, tenant text, locking boolean)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    most bigint := CASE WHEN tenant <> 'default' THEN request.max_concurrent END;
BEGIN
    IF request.has_tenants THEN
        most := coalesce((SELECT max_concurrent FROM treadle.tenants WHERE name = tenant COLLATE "C"), most);
    END IF;
    RETURN CASE WHEN most IS NULL THEN NULL
        WHEN locking AND NOT treadle.try_lock('treadle.tenants', tenant) THEN 0
        ELSE greatest(most - treadle.tenant_claims(tenant), 0)
    END;
END $$;
