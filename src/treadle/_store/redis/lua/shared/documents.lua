--   documents  hashes  one for each kind: the values
--   due        zsets   one for each kind: names by their due time
--include writes

local VALUES, DUE = hash('documents' .. SEPARATOR .. request.kind), root('due' .. SEPARATOR .. request.kind)
