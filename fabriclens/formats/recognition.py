"""Tell a whole file's format by its content. Logs, which are read line by line, are not among these."""

from collections.abc import Callable
from typing import Any

from fabriclens.formats.gpu import affinity, dcgm, smi
from fabriclens.formats.parsed import Origin, Parsed
from fabriclens.formats.rdma import ethtool, sysfs, tool
from fabriclens.formats.slurm import json_replies, sacct, scontrol, topology

# Each test sees the start of the text.
TEXT_FORMATS: tuple[tuple[Callable[[str], bool], Callable[[str, Origin], Parsed]], ...] = (
    (smi.is_smi, smi.read_smi),
    (affinity.is_affinity, affinity.read_affinity),
    (dcgm.is_dcgm, dcgm.read_dcgm),
    (ethtool.is_ethtool, ethtool.read_ethtool),
    (sysfs.is_grep_output, sysfs.read_grep_output),
    (tool.is_text, tool.read_text),
    (scontrol.is_listing, scontrol.read_listing),
    (scontrol.is_pids, scontrol.read_pids),
    (sacct.is_table, sacct.read_table),
    (topology.is_topology, topology.read_topology),
)
JSON_FORMATS: tuple[tuple[Callable[[object], bool], Callable[[Any, Origin], Parsed]], ...] = (
    (json_replies.is_reply, json_replies.read_reply),
    (tool.is_json, tool.read_json),
)
