import pytest

from tests.engines import launch
from tests.engines.tokenspeed import on_cpu  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def plugged_in(tmp_path_factory):
    """The engine's own loader finds the entry point of pyproject.toml, in this process."""
    from tokenspeed.runtime.plugins import ensure_loaded

    from tests.engines.tokenspeed.engine import join_world

    folder = tmp_path_factory.mktemp("plugin")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in launch.environment(folder).items():
            if name not in ("HOME", "PYTHONPATH"):
                patch.setenv(name, value)
        patch.syspath_prepend(folder)
        ensure_loaded()
        join_world(folder / "store", rank=0, size=1)
        yield
