"""Short ways to write a configuration over scripted upstreams."""


def integration(*upstreams, provider="openai-compatible", model=None, **settings):
    """One model named `m`, on each of the upstreams as a replica."""
    return {
        "provider": provider,
        "base-url": [upstream.url for upstream in upstreams],
        "models": [{"name": "m", "operations": ["chat"], **(model or {})}],
        **settings,
    }


def config(integrations, strategy="priority", execution=None, route=None, **settings):
    """One route, `general`, over every model. Retries wait only a moment."""
    models = [
        f"{name}/{model['name']}"
        for name, entry in integrations.items()
        for model in entry["models"]
    ]
    return {
        "integrations": integrations,
        "routes": {"general": {"models": models, "strategy": strategy, **(route or {})}},
        "execution": {"retry-delay": "1ms", **(execution or {})},
        **settings,
    }


def system(text="Be brief."):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def tool(name):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}
