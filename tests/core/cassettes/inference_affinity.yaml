interactions:
- request:
    body: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","temperature":0,"top_p":0.1,"cache_sharing":true,"cache_salt":"t1","max_tokens":12,"messages":[{"role":"system","content":"You
      are a geography teacher. Answer in one short, plain sentence."},{"role":"user","content":"What
      is the capital of France?"}]}'
    headers:
      accept-encoding:
      - identity
      content-type:
      - application/json
      user-agent:
      - llmrix
    method: POST
    uri: http://127.0.0.1:42873/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-8732bfd5959d5f0d","object":"chat.completion","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"message":{"role":"assistant","content":"The
        capital of France is Paris."},"finish_reason":"stop"}],"usage":{"prompt_tokens":35,"completion_tokens":8,"total_tokens":43,"prompt_tokens_details":{"cached_tokens":0}}}'
    headers:
      content-length:
      - '363'
      content-type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","temperature":0,"top_p":0.1,"cache_sharing":true,"cache_salt":"t1","max_tokens":12,"messages":[{"role":"system","content":"You
      are a geography teacher. Answer in one short, plain sentence."},{"role":"user","content":"What
      is the capital of France?"},{"role":"assistant","content":"The capital of France
      is Paris."},{"role":"user","content":"And of Italy?"}],"stream":true,"stream_options":{"include_usage":true}}'
    headers:
      accept-encoding:
      - identity
      content-type:
      - application/json
      user-agent:
      - llmrix
    method: POST
    uri: http://127.0.0.1:42873/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"The"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"
        capital"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"
        of"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"
        Italy"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"
        is"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"
        Rome"},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{"content":"."},"finish_reason":null}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}


        data: {"id":"chatcmpl-0aa2a7040ad003ce","object":"chat.completion.chunk","created":1798913008,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[],"usage":{"prompt_tokens":57,"completion_tokens":8,"total_tokens":65,"prompt_tokens_details":{"cached_tokens":32}}}


        data: [DONE]


        '
    headers:
      Transfer-Encoding:
      - chunked
      content-type:
      - text/event-stream; charset=utf-8
    status:
      code: 200
      message: OK
- request:
    body: '{"cache_sharing":true,"cache_salt":"t1","model":"HuggingFaceTB/SmolLM2-135M-Instruct","messages":[{"role":"system","content":"You
      are a geography teacher. Answer in one short, plain sentence."},{"role":"user","content":"What
      is the capital of France?"},{"role":"assistant","content":"The capital of France
      is Paris."},{"role":"user","content":"And of Italy?"}],"messages_released_index":1}'
    headers:
      accept-encoding:
      - identity
      content-type:
      - application/json
      user-agent:
      - llmrix
    method: POST
    uri: http://127.0.0.1:42873/release_kv_cache
  response:
    body:
      string: '{"cache_salt":"t1","block_released":3}'
    headers:
      content-length:
      - '38'
      content-type:
      - application/json
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"HuggingFaceTB/SmolLM2-135M-Instruct","temperature":0,"top_p":0.1,"cache_sharing":true,"cache_salt":"t1","max_tokens":12,"messages":[{"role":"system","content":"You
      are a geography teacher. Answer in one short, plain sentence."},{"role":"user","content":"And
      of Italy?"}]}'
    headers:
      accept-encoding:
      - identity
      content-type:
      - application/json
      user-agent:
      - llmrix
    method: POST
    uri: http://127.0.0.1:42873/v1/chat/completions
  response:
    body:
      string: '{"id":"chatcmpl-6e1c53890ca5a10b","object":"chat.completion","created":1798913009,"model":"HuggingFaceTB/SmolLM2-135M-Instruct","choices":[{"index":0,"message":{"role":"assistant","content":"And
        of Italy?"},"finish_reason":"stop"}],"usage":{"prompt_tokens":32,"completion_tokens":5,"total_tokens":37,"prompt_tokens_details":{"cached_tokens":16}}}'
    headers:
      content-length:
      - '346'
      content-type:
      - application/json
    status:
      code: 200
      message: OK
version: 1
