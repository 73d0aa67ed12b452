#!lua flags=allow-oom
--include documents
--include inserting

local made, drafts = {}, {}
for i, swap in ipairs(request.swaps) do
  made[i] = (call('HGET', VALUES.key, swap.name) or nil) == swap.old
  if made[i] then
    put(VALUES, swap.name, swap.new)
    if swap.new and swap.due_at then
      add(DUE, swap.due_at, swap.name)
    else
      remove(DUE, swap.name)
    end
    drafts[#drafts + 1] = swap.job
    topics.schedules = topics.schedules or request.kind == 'schedule' and not swap.job or nil
  end
end
insert(drafts)
return finish(made)
