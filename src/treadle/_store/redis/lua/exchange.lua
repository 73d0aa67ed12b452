#!lua flags=allow-oom
--include settling
--include claiming

with_claims(request.notes, note)
local answer = { now = now, refused = settle_all(request.settlements) }
with_claims(request.releases, release)
answer.next_due = promote()

local ids, records, cut_short = {}, {}, false
if request.demand then
  ids, records, cut_short = claim(request.demand)
end
answer.next_due = cut_short and now or answer.next_due

local payloads, metas = values_of(PAYLOAD.key, ids), values_of(META_DATA.key, ids)
return finish({ encode(answer), ids, records, payloads, metas, values_of(HISTORY.key, ids) })
