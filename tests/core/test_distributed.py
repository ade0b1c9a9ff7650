import pytest
import torch

from owseg import OwsegError
from owseg.core.distributed import busy_local_processes, on_rank_zero, process_group
from processes import launch, sum_with_a_stuck_process


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), torch.OutOfMemoryError),
        (RuntimeError("shapes differ"), RuntimeError),
        (torch.distributed.DistBackendError("NCCL error 6"), OwsegError),
    ],
)
def test_only_a_failed_connection_is_blamed_on_another_process(error, raised, monkeypatch):
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    with pytest.raises(raised, match=str(error)), process_group():
        raise error


def test_rank_zero_has_the_machine_to_itself_while_the_others_wait(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert (on_rank_zero(busy_local_processes), busy_local_processes()) == (1, 8)


def test_a_step_does_not_wait_a_day_for_a_stuck_process():
    first, stuck = launch(sum_with_a_stuck_process)
    try:
        assert "Another process has stopped" in str(first.result())
    finally:
        stuck.process.kill()
