-- The keys of the request's kind of document.
--include writes

local VALUES, DUE = hash('documents' .. SEPARATOR .. request.kind), root('due' .. SEPARATOR .. request.kind)
