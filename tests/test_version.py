from importlib.metadata import PackageNotFoundError

from xf2t.version import get_version


def test_uninstalled_checkout_has_same_version(monkeypatch):
    def raise_not_found(name):
        raise PackageNotFoundError(name)

    expected = get_version()
    monkeypatch.setattr("xf2t.version.version", raise_not_found)
    assert get_version() == expected
