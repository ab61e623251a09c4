from retention_agent.service import logs


def test_keys_and_passwords_are_redacted(monkeypatch):
    monkeypatch.setattr(logs, "_secrets", ["wJalrXUtnFEMI"])
    text = "bad key wJalrXUtnFEMI for https://me:pass@word@proxy:80/a@b"
    assert logs.redact(text) == "bad key *** for https://***@proxy:80/a@b"
