# Every key of the Java router, each with a value other than its default where that is allowed.
server:
  port: ${PORT_THAT_IS_NOT_SET}
spring:
  application:
    name: Café bot
llmrix:
  model:
    router:
      enabled: true
      fail-fast: true
      default-route: support
      integrations:
        OpenRouter:
          provider: openrouter
          base-url: https://router.example/api/v1
          api-key: ${LLMRIX_TEST_KEY:sk-default}
          authenticator: bearer
          api-mode: chat-completions
          site-url: https://shop.example
          app-name: ${spring.application.name}
          forward-routing-hints: true
          options:
            region: eu
          models:
            - name: qwen/qwen3-32b
              operations: [CHAT, EMBEDDINGS]
              features: [STREAMING, STRUCTURED_OUTPUT]
              input-modalities: [VISION]
              traits: [LONG_CONTEXT]
              max-input-tokens: 32000
              priority: 1
              weight: 0
              input-cost-per-million: 0.5
              output-cost-per-million: 1.5
              cached-input-cost-per-million: 0.1
              cache-write-cost-per-million: 0.6
              reasoning-cost-per-million: 2
              limits:
                requests-per-minute: 60
                tokens-per-minute: 90000
                max-concurrency: 4
              metadata:
                tier: 1
              extensions:
                top_k: 20
                enable_thinking: false
      routes:
        support:
          strategy: round-robin
          models:
            - integration: OpenRouter
              model: qwen/qwen3-32b
          quota:
            requests-per-minute: 100
            tokens-per-minute: 200000
      execution:
        timeout: 30s
        max-retries: 0
        retry-delay: 350ms
        failure-threshold: 5
        cooldown: 2m
        first-token-timeout: 10s
        stream-idle-timeout: 15s
      state:
        mode: local
        local:
          max-quota-partitions: 500
          quota-idle-timeout: 5m
        redis:
          uri: redis://redis.example:6379/0
          key-prefix: shop:router
          lease-ttl: 1m
          quota-window: 30s
      observability:
        enabled: false
        metrics-enabled: false
        tracing-enabled: false
        context-propagation-enabled: false
        include-candidate-id: false
        include-cost: false
        include-routing-reason: true
        include-prompts: true
        prompt-max-chars: 200
        prompt-routes: [support]
      http:
        enabled: true
        auth:
          mode: api-key
          bootstrap-key: gateway-key
