-- Returns a session's chains. With `forget`, the session ends.
local chains = read_session()
if call.forget then redis.call('DEL', SESSION) end
return chains
