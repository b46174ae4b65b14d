"""What an engine is spared as it starts."""

import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinmatrix.checks.miniature.cell.files import Run
from pinmatrix.checks.miniature.cell.start_up import (
    enter_model_folder,
    in_turn,
    key_without_weights,
    skip_needless_work,
)


@pytest.fixture
def path_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def path_in_new_job(description="weights", config="{}", arguments=("-O3",)):
        run = Run(tmp_path / f"job{len(os.listdir(tmp_path))}")
        run.model.mkdir(parents=True)
        run.description.write_text(description)
        (run.model / "config.json").write_text(config)
        path = enter_model_folder(run, arguments)
        assert os.path.samefile(path, run.model)
        return path

    return path_in_new_job


def test_a_model_has_one_path_in_every_job(path_of):
    assert path_of() == path_of()


def test_other_weights_or_settings_get_another_path(path_of, monkeypatch):
    paths = [path_of(), path_of(description="other weights"), path_of(config="{ }"), path_of(arguments=["-O0"])]
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    assert len({*paths, path_of()}) == 5


def test_only_the_weights_may_differ_between_engines_that_share_graphs(path_of):
    def key(arguments=("-O3",), **model):
        path_of(**model)
        return key_without_weights(Run(Path.cwd()), arguments)

    assert key() == key(description="other weights")
    assert len({key(), key(config="{ }"), key(arguments=["-O0"])}) == 3


def test_a_turn_holds_back_only_its_own_name(tmp_path):
    order = []

    def take(name):
        with in_turn(tmp_path / "locks", name):
            order.append(name)

    same = threading.Thread(target=take, args=["llama"])
    with in_turn(tmp_path / "locks", "llama"):
        same.start()
        take("gemma")
        same.join(0.1)
        order.append("released")
    same.join()
    assert order == ["gemma", "released", "llama"]


def test_the_sampler_warms_up_with_no_filter(monkeypatch):
    class SamplingParams:
        top_k = 0

        @staticmethod
        def for_sampler_warmup():
            return SimpleNamespace(top_k=50)

    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(SamplingParams=SamplingParams))
    monkeypatch.setitem(sys.modules, "vllm.model_executor.models.registry", SimpleNamespace())
    skip_needless_work()
    assert SamplingParams.for_sampler_warmup().top_k == 0
