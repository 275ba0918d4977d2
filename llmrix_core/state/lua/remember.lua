write_session(call.update)
return {}
