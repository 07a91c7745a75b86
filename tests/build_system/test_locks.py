"""The locks agree with the files that they are made from, and a download that differs from its pin is refused."""

import hashlib
import re
import tomllib
from pathlib import Path

import conda_env
import environments
import hub_models
import pytest
from packaging.requirements import Requirement

from pip_build.toolchain import NVCC_WHEELS

ROOT = conda_env.THIRD_PARTY.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
REVISION = "0123abc"
PYPI = ROOT / "third_party/pypi"
ENGINE_LOCKS = [
    wanted.with_suffix(".lock") for wanted in sorted(PYPI.glob("*.in")) if "engines.txt" in wanted.read_text()
]


def test_the_locked_bazel_is_that_of_bazelversion() -> None:
    locked = re.findall(r"/bazel-([\d.]+)-", (ROOT / "third_party/conda/bazel.lock").read_text())
    assert locked == (ROOT / ".bazelversion").read_text().split()


def test_bazel_pins_what_pip_needs_to_build() -> None:
    requirements = PROJECT["build-system"]["requires"] + NVCC_WHEELS
    pins = "".join((ROOT / f"third_party/pypi/{name}.lock").read_text() for name in ("headers", "nvcc"))
    names = [re.split(r"[^\w-]", requirement)[0] for requirement in requirements]
    assert [name for name in names if f"\n{name}==" not in pins] == ["setuptools"]
    assert (ROOT / "third_party/pypi/nvcc.in").read_text().splitlines()[1:] == NVCC_WHEELS


def test_pip_always_fetches_only_what_a_cpu_only_build_needs() -> None:
    assert [name for name in PROJECT["build-system"]["requires"] if "nvidia" in name] == []


def test_flashinfer_is_bounded_alike_for_pip_and_bazel() -> None:
    (requirement,) = PROJECT["project"]["optional-dependencies"]["flashinfer"]
    assert requirement in (ROOT / "third_party/pypi/cuda.in").read_text().splitlines()
    (locked,) = re.findall(r"flashinfer-python==(\S+)", (ROOT / "third_party/pypi/cuda.lock").read_text())
    versions = ["0.7.0", "0.7.1", "0.7.2", locked, "0.8.0"]
    assert list(Requirement(requirement).specifier.filter(versions)) == ["0.7.2", locked]


@pytest.mark.parametrize("lock", ENGINE_LOCKS, ids=lambda lock: lock.stem)
def test_an_engine_is_locked_at_the_release_that_is_asked_for(lock: Path) -> None:
    alone = re.findall(r"# no-deps: (\S+)", lock.with_suffix(".in").read_text())
    assert alone[0].startswith(f"{lock.stem}==")
    assert [pin for pin in alone if f"\n{pin} --hash=" not in lock.read_text()] == []


@pytest.mark.parametrize("base", ["cpu", "cuda"])
@pytest.mark.parametrize("lock", ENGINE_LOCKS, ids=lambda lock: lock.stem)
def test_an_engine_installs_neither_torch_nor_triton_nor_cuda(lock: Path, base: str) -> None:
    assert environments.torch_pin(lock) == environments.torch_pin(PYPI / "cpu.lock")
    linked, own = environments.split_pins(lock, PYPI / f"{base}.lock")
    assert {"torch", "triton"} <= set(linked)
    assert [pin for pin in own if re.match("torch==|triton==|nvidia-(?!ml-py)|cuda-", pin)] == []


def test_an_engine_sees_only_the_packages_that_it_shares(tmp_path: Path) -> None:
    base, engine = tmp_path / "base", tmp_path / "engine"
    engine.mkdir()
    for name in ("shared_one", "other"):
        (info := base / f"{name}-1.dist-info").mkdir(parents=True)
        files = [f"{info.name}/RECORD", f"{name}/__init__.py", f"../bin/{name}", f"__pycache__/{name}.pyc"]
        for file in files:
            (base / file).parent.mkdir(exist_ok=True)
            (base / file).write_text("".join(f"{file},,\n" for file in files))
    environments.link_packages(["shared-one"], base, engine)
    assert {link.name: link.readlink().parent for link in engine.iterdir()} == {
        "shared_one": base,
        "shared_one-1.dist-info": base,
    }


@pytest.fixture
def lock(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Pins the one file of a hub that is a folder."""
    served = tmp_path / f"hub/owner/model/resolve/{REVISION}/config.json"
    served.parent.mkdir(parents=True)
    served.write_bytes(b"{}")
    monkeypatch.setattr(hub_models, "ENDPOINT", (tmp_path / "hub").as_uri())
    (tmp_path / "models.lock").write_text(f"owner/model {REVISION} config.json {hashlib.sha256(b'{}').hexdigest()}\n")
    return tmp_path / "models.lock"


def test_the_hub_client_finds_an_installed_model_by_name(lock: Path, tmp_path: Path) -> None:
    hub = pytest.importorskip("huggingface_hub")
    hub_models.install(lock, tmp_path / "cache")
    found = hub.hf_hub_download("owner/model", "config.json", cache_dir=tmp_path / "cache", local_files_only=True)
    assert Path(found).read_bytes() == b"{}"


def test_a_changed_model_is_refused(lock: Path, tmp_path: Path) -> None:
    next(tmp_path.glob("hub/**/config.json")).write_bytes(b"[]")
    with pytest.raises(ValueError, match="config.json of owner/model has the SHA-256"):
        hub_models.install(lock, tmp_path / "cache")
