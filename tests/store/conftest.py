import pytest


@pytest.fixture
def switch_home(monkeypatch, tmp_path):
    """A function that switches to the home `name`, which has its own secret, and returns its `store` section."""

    def switch_home_directory(url=None, name="second", keep_secret=False):
        directory = tmp_path / name
        directory.mkdir(exist_ok=True)
        url = url or f"sqlite:///{directory / 'record.db'}"
        (directory / "foldline.toml").write_text(f"[store]\nurl = '{url}'\n")
        monkeypatch.setenv("FOLDLINE_HOME", str(directory))
        if url.startswith("postgres") and not keep_secret:
            monkeypatch.setenv("FOLDLINE_SECRET", f"the secret of the home {name}")
        elif not keep_secret:
            monkeypatch.delenv("FOLDLINE_SECRET", raising=False)
        return {"url": url}

    return switch_home_directory
