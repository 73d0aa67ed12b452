"""The floor on Redis: two workers, one script for each exchange, hashes that all jobs share, and pub/sub."""

import redis

from benchmarks.peers.floor import BATCH, POLL, new_id, payload, run
from benchmarks.peers.stopwatch import URL

WORKERS = 2 * [f"python -m {__name__}"]
BACKLOG = 350_000

db = redis.Redis.from_url(URL)
# Both take ids and then as many values. Ties in a sorted set go by id, which is by age.
insert = db.register_script("""
local count, jobs, ready = #ARGV / 2, {}, {}
for i, kept in ipairs(redis.call('HMGET', 'jobs', unpack(ARGV, 1, count))) do
    if not kept then
        local at = #jobs
        jobs[at + 1], jobs[at + 2], ready[at + 1], ready[at + 2] = ARGV[i], ARGV[count + i], '0', ARGV[i]
    end
end
if #jobs > 0 then
    redis.call('HSET', 'jobs', unpack(jobs))
    redis.call('ZADD', 'ready', unpack(ready))
    redis.call('PUBLISH', 'ready', '')
end
""")
exchange = db.register_script(f"""
local new, old = table.remove(ARGV), table.remove(ARGV)
local count, results, settled, claims = #ARGV / 2, {{}}, {{}}, {{}}
for i, token in ipairs(count > 0 and redis.call('HMGET', 'tokens', unpack(ARGV, 1, count)) or {{}}) do
    if token == old then
        local at = #settled + 1
        settled[at], results[2 * at - 1], results[2 * at] = ARGV[i], ARGV[i], ARGV[count + i]
    end
end
if #settled > 0 then
    redis.call('HSET', 'results', unpack(results))
    redis.call('HDEL', 'tokens', unpack(settled))
end
local ids = redis.call('ZRANGE', 'ready', 0, {BATCH - 1})
if #ids == 0 then return {{ids, ids}} end
for i = 1, #ids do claims[2 * i - 1], claims[2 * i] = ids[i], new end
redis.call('ZREMRANGEBYRANK', 'ready', 0, #ids - 1)
redis.call('HSET', 'tokens', unpack(claims))
return {{ids, redis.call('HMGET', 'jobs', unpack(ids))}}
""")


def enqueue_many(numbers):
    for start in range(0, len(numbers), BATCH):
        batch = numbers[start : start + BATCH]
        insert(args=[new_id() for _ in batch] + [payload(n) for n in batch])


def connect():
    return lambda n: enqueue_many([n]), enqueue_many


if __name__ == "__main__":
    listener = db.pubsub()
    listener.subscribe("ready")
    ids, results, old = [], [], new_id()
    while True:
        ids, jobs = exchange(args=[*ids, *results, old, old := new_id()])
        if not (results := [run(arguments) for arguments in jobs]):
            listener.get_message(timeout=POLL)
