"""The table of errors agrees with itself, and is silent about a healthy job."""

import pytest

from fabriclens.formats.signatures import match, may_match, signatures
from fabriclens.model.causes import Cause
from tests.formats.nccl_lines import job
from tests.formats.trainer_lines import TRAINERS, log_of

HEALTHY = [
    *job().splitlines(),
    *(line for trainer in TRAINERS for line in log_of(trainer, steps=10).splitlines()),
    "node01:41:41 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so. Using internal network plugin.",
    "node01:41:41 [0] NCCL INFO comm 0xa rank 0 nranks 8 cudaDev 0 busId 9b000 - Destroy COMPLETE",
    "node01:41:41 [0] NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.",
    "export TORCH_NCCL_ASYNC_ERROR_HANDLING=1",
    "  distributed_timeout_minutes ..................... 10",
    "  exit_signal_handler ............................. False",
    "number of skipped iterations:   0 | number of nan iterations:   0 |",
    "[INFO] [loss_scaler.py:183] [deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536",
    "UserWarning: TypedStorage is deprecated. It will be removed in the future.",
    "Setting OMP_NUM_THREADS environment variable for each process to be 1 in default",
    "Validation: word error rate 4.2, mean squared error: 0.03",
    "successfully saved checkpoint from iteration 2000 to /checkpoints",
    "#SBATCH --time=04:00:00 --requeue --signal=SIGTERM@120",
    "# Out of bounds values : 0 OK",
    "mlx5_core 0000:0c:00.0: 252.048 Gb/s available PCIe bandwidth (16.0 GT/s PCIe x16 link)",
]


def winner(line):
    return (found := match(line)) and found.signature


@pytest.mark.parametrize("family", sorted({signature.family for signature in signatures().values()}))
def test_each_example_is_won_by_its_own_signature(family):
    owners = {line: s for s in signatures().values() if s.family == family for line in s.examples}
    assert {line: (won := winner(line)) and won.id for line in owners} == {
        line: signature.id for line, signature in owners.items()
    }


def test_each_signature_with_patterns_has_an_example():
    assert [s.id for s in signatures().values() if s.patterns and not s.examples] == []


def test_the_quick_check_for_huge_logs_passes_each_example_behind_a_prefix():
    examples = [line for signature in signatures().values() for line in signature.examples]
    assert [line for line in examples if not may_match(f"12: {line}".encode())] == []


def test_what_a_signature_explains_is_in_the_table_or_is_a_slow_transport():
    explained = {name.removesuffix("@start") for s in signatures().values() for name in s.explains}
    assert explained
    assert explained - signatures().keys() <= {Cause.TRANSPORT_FALLBACK}


def test_a_meaning_at_the_start_replaces_the_usual_one():
    for signature in signatures().values():
        assert signature.read(at_start=False) == signature
        assert signature.at_start.items() <= signature.read(at_start=True).model_dump().items()


def test_the_lines_of_a_healthy_job_match_no_error():
    assert {line: won.id for line in HEALTHY if (won := winner(line)) and won.ends_a_job} == {}
