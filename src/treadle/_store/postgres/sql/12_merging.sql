-- What a new job does to the waiting job that has its unique key (I4, I8).

-- Return the waiting job's id if it was changed. The lock keeps claims away until a caller's transaction ends, and it
-- does not wait for the callers that only hold the job back (T5).
CREATE FUNCTION treadle.merge(new treadle.new_job, now float8) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    due float8 := greatest(now + new.delay, new.at);
    old record;
    next_state treadle.state;
    is_recounted boolean;
BEGIN
    SELECT id, seq, state, created_at, run_at, queue, priority, limit_key, token, idempotency_key INTO old
    FROM treadle.jobs WHERE unique_digest = treadle.digest(new.tenant, new.task, new.unique_key)
        AND (new.replace_key IS NOT NULL OR run_at > due OR priority < new.priority)
    FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    due := least(due, CASE WHEN new.replace_key IS NULL THEN old.run_at ELSE old.created_at + new.max_delay END);
    due := CASE WHEN due > now THEN due ELSE least(due, old.run_at) END;
    next_state := CASE WHEN old.state = 'blocked' THEN old.state WHEN due > now THEN 'scheduled' ELSE 'pending' END;
    is_recounted := next_state <> old.state OR new.queue <> old.queue;
    PERFORM treadle.remove_entries(ARRAY(
        SELECT ctid FROM treadle.entries WHERE run_at = old.run_at AND seq = old.seq
            AND list = ANY (
                treadle.possible_lists(old.state, old.queue, new.tenant, new.task, old.priority, old.limit_key)
            )
        FOR UPDATE
    ));
    IF is_recounted THEN
        PERFORM treadle.count_jobs(ARRAY[old.id], -1);
    END IF;
    IF treadle.is_ordered(old.limit_key) OR old.token IS NOT NULL AND old.limit_key IS NOT NULL THEN
        INSERT INTO treadle.recheck_requests (limit_key) VALUES (old.limit_key);
    END IF;
    -- If the job has a claim, that is only for a worker to compute its keys. The next claim asks again.
    IF new.replace_key IS NULL THEN
        UPDATE treadle.jobs SET state = next_state, run_at = due, priority = greatest(priority, new.priority),
            worker = NULL, token = NULL, claimed_in = NULL
        WHERE id = old.id;
    ELSE
        UPDATE treadle.jobs SET state = next_state, run_at = due, priority = new.priority, queue = new.queue,
            worker = NULL, token = NULL, claimed_in = NULL, expires_at = coalesce(now + new.expires_in, new.expires_at),
            retries = new.retries, timeout = new.timeout, group_name = new."group", parent_id = new.parent_id,
            limit_key = treadle.key_to_store(new.task, new.tenant, new.limit_key, new.ordered_by),
            batch_key = new.batch_key,
            format = new.format, payload = decode(new.payload, 'base64'), meta = decode(new.meta, 'base64')
        WHERE id = old.id;
    END IF;
    IF is_recounted THEN
        PERFORM treadle.count_jobs(ARRAY[old.id], 1);
    END IF;
    PERFORM treadle.add_entries(ARRAY[old.id]);
    RETURN old.id;
END $$;

-- Merge the jobs that an insert has dropped for their unique keys, given what `stored_ids` has found for each. The id
-- of one that replaces comes back as NULL if its waiting job has been claimed or deleted since.
CREATE FUNCTION treadle.merge_dropped(new_jobs json, INOUT ids uuid[], now float8) LANGUAGE plpgsql AS $$
DECLARE
    new treadle.new_job;
    number integer := 0;
    merged uuid;
BEGIN
    FOR new IN SELECT * FROM json_populate_recordset(NULL::treadle.new_job, new_jobs) LOOP
        number := number + 1;
        CONTINUE WHEN new.unique_key IS NULL OR ids[number] = new.id;
        IF new.idempotency_key IS NOT NULL THEN
            CONTINUE WHEN new.idempotency_key = (SELECT idempotency_key FROM treadle.jobs WHERE id = ids[number]);
        END IF;
        merged := treadle.merge(new, now);
        ids[number] := CASE WHEN new.replace_key IS NULL THEN ids[number] ELSE merged END;
    END LOOP;
END $$;

-- Insert one job that has a replace key. It mostly finds a job to replace, so it tries that first.
CREATE FUNCTION treadle.replace(new_job json, notify boolean, lock_timeout text) RETURNS uuid LANGUAGE plpgsql AS $$
DECLARE
    new treadle.new_job := json_populate_record(NULL::treadle.new_job, new_job);
    ignored text := set_config('lock_timeout', lock_timeout, true);
    replaced uuid;
BEGIN
    IF NOT EXISTS (SELECT FROM treadle.jobs WHERE id = new.id) THEN
        replaced := treadle.merge(new, treadle.now());
    END IF;
    IF replaced IS NULL THEN
        RETURN coalesce((treadle.insert_jobs(json_build_array(new_job), 1, notify, NULL))[1], new.id);
    END IF;
    ignored := notify AND treadle.notify('{jobs}');
    RETURN replaced;
END $$;
