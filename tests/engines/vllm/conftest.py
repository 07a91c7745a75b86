import pytest

from tests.runtime_execution.models import save_tiny_model


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("model"), head_dim=32)  # the least that vLLM's attention takes
