from tests.stores.conftest import folder, no_backoff, proxy, server, site  # noqa: F401
