"""The PostgreSQL store. Most of its logic is in the server functions of `migrations/`.

A released migration never changes, so its names differ from the words that the rest of the code uses:

    lane               the list that a waiting job is on: a ready list, a waitlist, unknown-task jobs or future jobs
    line, parked_on    a waitlist; why a job is off the ready lists: its 'limit', or its unknown 'task'
    gate, stir, doubt  when to recheck a waitlist; a request for a recheck; a recheck because a rule may have changed
    turns              fairness
    reviews            dependency events, which `follow_up` processes
    mark, bookmark     where the next scan of one lane starts; all the marks that a handle keeps
    demand, note       claim request; progress update
    sequel             the hold and the followup of a settlement
    ahead, holdable    how many jobs to prefetch; whether a job may be prefetched
    enlisted           transactional: in a caller's transaction
    figures, ring      totals; notify
"""
