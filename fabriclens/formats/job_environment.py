"""Which of a job's environment variables are recorded."""

import re

# Only what tunes communication or threads: an environment also holds secrets.
_TUNING = re.compile(
    r"(NCCL|RCCL|TORCH_NCCL|GLOO|UCX|FI|OMP)_\w+|CUDA_DEVICE_MAX_CONNECTIONS|(CUDA|PYTORCH)_VERSION"
)
_SECRET_OR_PER_RUN = re.compile(r"TOKEN|SECRET|PASS|KEY|CRED|_FILE|_DIR|_ID$")


def is_setting(name: str) -> bool:
    return bool(_TUNING.fullmatch(name)) and not _SECRET_OR_PER_RUN.search(name)
