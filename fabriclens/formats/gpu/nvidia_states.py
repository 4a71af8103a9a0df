"""NVIDIA's numbers for a GPU's state, which NVML and DCGM share, in the words of the signatures' `states`."""

# nvmlDeviceGpuRecoveryAction_t, with nvidia-smi's words
RECOVERY_ACTIONS = {
    1: ("reset_required", "Reset"),
    2: ("reboot_required", "Reboot"),
    3: ("recovery_action", "Drain P2P"),
    4: ("drain_and_reset", "Drain and Reset"),
    5: ("recovery_action", "Recover IMEX Domain"),
}
# dcgmFabricManagerStatus_t, which extends nvmlGpuFabricState_t
FABRIC_FAILED = 4
FABRIC_NOT_UP = {1: "Not Started", 2: "In Progress", FABRIC_FAILED: "Failed"}
# Two bits of the health mask for each, of which 1 means true.
_HEALTH_SHIFTS = {0: "less bandwidth", 4: "an unhealthy route"}


def nvidia_states(
    *,
    remap_failed: float | None = None,
    remap_pending: float | None = None,
    recovery_action: float | None = None,
    fabric: float | None = None,
    fabric_health: float | None = None,
) -> dict[str, str]:
    states = {
        code: ""
        for code, is_so in (("remap_failed", remap_failed), ("remap_pending", remap_pending))
        if is_so
    }
    if action := RECOVERY_ACTIONS.get(int(recovery_action or 0)):
        states[action[0]] = f"recovery action: {action[1]}"
    if state := FABRIC_NOT_UP.get(int(fabric or 0)):
        states["fabric_down"] = f"fabric state: {state}"
    elif ills := [ill for shift, ill in _HEALTH_SHIFTS.items() if int(fabric_health or 0) >> shift & 3 == 1]:
        states["fabric_degraded"] = " and ".join(ills)
    return states


def nvlink_domain(cluster_uuid: str | None, clique: object) -> str | None:
    """A baseboard whose NVLinks end at its own switches has a UUID of zeros."""
    uuid = (cluster_uuid or "").lower()
    return f"{uuid}.{clique}" if uuid.strip("0-") and clique is not None else None
