-- Returns an item if the update came too late.
return {write_session(call.update)}
