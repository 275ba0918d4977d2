-- Returns a session's chains. With `forget`, the session ends.
local chains = read_session()
if call.forget then end_session(call.ttl) end
return chains
