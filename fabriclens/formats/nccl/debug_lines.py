"""The lines of NCCL_DEBUG, gathered by process. Patterns go by content: plugins print older shapes."""

import ipaddress
import re
from collections import Counter
from dataclasses import dataclass, field

from fabriclens.formats.gpu.pci import pci_name_of_bus_id
from fabriclens.formats.job_environment import is_setting
from fabriclens.formats.nccl.efa import EfaDevices, is_libfabric
from fabriclens.formats.rdma.names import DATA_DIRECT_SUFFIX, nic_name
from fabriclens.model.records import Record

MAX_TEXT_LENGTH, MAX_WARNINGS = 400, 20  # bound what is stored of a log's lines
MAX_HOSTS_OF_A_PID = 64  # in containers, the processes of many hosts have one pid
MAX_SPELLINGS = 100  # of one process's host, since each torn line may have its own

NCCL_PREFIX = re.compile(
    # A colour code may have lost its escape character, in a paste or a log shipper.
    r"(?:\[[0-9;]{1,12}m|(?<![\w.-]))(?P<host>[\w.-]{1,128}):(?P<pid>\d{1,9}):\d+ \[(?P<device>-?\d{1,4})\] "
    # The last is RCCL's.
    r"(?:(?:\S+:\d+ (?:\(\S+\) )?)?NCCL (?P<level>INFO|WARN) |\[FATAL ERROR\]: )"
)
_VERSION = re.compile(r"([NR]CCL) version:? ?:? ?(\d+\.\d+\.\d+)")
_INIT = re.compile(
    r"comm (0x\w+) rank (\d{1,7}) nranks (\d{1,7}) cudaDev (\d{1,4}) .*?busId ([0-9a-f]{1,12})\b"
    r"(?: commId (0x\w+))?.*- Init (START|COMPLETE)"
)
_CHANNEL = re.compile(
    r"(?:Channel|Ring) \d+(?:/\d+)? : (\d{1,7})\[\w+\] -> (\d{1,7})\[\w+\] \[(send|receive)\] "
    r"via NET/([^/]+)/(\d{1,4})(?:\((\d{1,7})\))?(/GDRDMA)?(?:.* comm (0x\w+))?"
)
_LOCAL_CHANNEL = re.compile(r"(?:Channel|Ring) [^:]+: \S+ -> \S+ via (P2P|SHM|direct shared memory)")
_AFFINITY = re.compile(
    r"Setting affinity for GPU \d+ to (?:((?:[0-9a-f]{2}){1,4}(?:,[0-9a-f]{8})*)|([\d,-]{1,200}))$"
    r"|Affinity for GPU \d+ is ([\d,-]{1,200})\."
)
_RDMA_DEVICE = re.compile(r"\[(\d{1,4})\] ?([\w.-]+):(\d{1,3})/(IB|RoCE)")
_FUSED = re.compile(r"\[(\d{1,4})\]=\{([^}]*)\}")
_VIRTUAL = re.compile(r"Made virtual device \[(\d{1,4})\] name=(\S+)")
_QP = re.compile(r"Dev (\d{1,4}) Port (\d{1,3}) (?:qpn|qp_num) (\d{1,8})\b(?: mtu ([1-5])\b)?")
_CREATED_QP = re.compile(r"QP created: port=(\d{1,3}) .*devName=(\S+).* qp_num=(\d{1,8})")
_GID = re.compile(r"GID \d+ \(([0-9A-Fa-f]{1,16})/([0-9A-Fa-f]{1,16})\)")
_STATUS = re.compile(r"with (?:error |status=(?:\w+\()?)(\d+)")
_ASYNC = re.compile(r"([\w.-]+):(\d{1,3}) (?:Got )?(?:non-fatal )?async (?:error |fatal )?event")
_SETTING = re.compile(r"(\w+) set (?:by environment )?to (\S+?)\.?\s*$")
# A line that starts like one of ours and does not parse was torn by another process.
_TORN = re.compile(
    r"\[(send|receive)\] via| - Init (START|COMPLETE)|^Channel \d+\S* : \d+\[(?!.* via [A-Zd])"
)


@dataclass(frozen=True)
class Communicator:
    pointer: str
    rank: int
    size: int
    device: int
    gpu: str
    id: str | None


@dataclass(frozen=True)
class Channel:
    """One end of a connection over the network. Its ranks count within some communicator."""

    rank: int
    peer: int
    sends: bool
    network: str
    device: int
    proxy: int | None
    direct: bool
    pointer: str | None
    communicators: int
    """How many of its process's communicators had begun by then."""


@dataclass
class Process:
    host: str
    pid: int
    first_line: int
    last_line: int = 0
    network: str | None = None
    no_rdma_device: bool = False
    adapters: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By NCCL's number, which is not the N in mlx5_N: the name and the transport."""
    fused: dict[int, list[str]] = field(default_factory=dict)
    efa: EfaDevices = field(default_factory=EfaDevices)
    spellings: Counter[str] = field(default_factory=Counter)
    """Of its host's name, with how many lines have each."""
    sockets: dict[int, str] = field(default_factory=dict)
    communicators: list[Communicator] = field(default_factory=list)
    announces_start: bool = False
    cpus: int = 0
    """How many it may run on; 0 if NCCL did not say."""
    local_paths: set[str] = field(default_factory=set)
    """To the other GPUs of its host: P2P or SHM."""
    channels: Counter[Channel] = field(default_factory=Counter)
    queue_pairs: dict[tuple[str, int], tuple[int, Record]] = field(default_factory=dict)
    """By NIC and number: the CUDA device of its line, and what is known of it."""

    def nics(self, channel: Channel) -> list[str]:
        if channel.network == "Socket":
            return [self.sockets[channel.device]] if channel.device in self.sockets else []
        if is_libfabric(channel.network):
            return self.efa.nics(channel.device)
        single = [self.adapters[channel.device][0]] if channel.device in self.adapters else []
        return self.fused.get(channel.device, single)


class DebugLines:
    def __init__(self) -> None:
        self.processes: dict[tuple[str, int], Process] = {}
        self.library: str | None = None
        self.settings: dict[str, str] = {}
        self.warnings: Counter[str] = Counter()
        self.events: list[tuple[Process, Record]] = []
        """With a time only where the line has one."""
        self.lines = self.skipped = 0
        self._by_pid: dict[int, list[Process]] = {}

    def feed(self, line: str, stamp: float | None) -> bool:
        if "CCL " not in line and "[FATAL ERROR]: " not in line:
            return False
        if self.library is None and (version := _VERSION.search(line)):
            self.library = f"{version[1]} {version[2]}"
        prefixes = list(NCCL_PREFIX.finditer(line))
        self.skipped += (
            line.count("NCCL INFO") + line.count("NCCL WARN") - sum(bool(p["level"]) for p in prefixes)
        )
        for position, prefix in enumerate(prefixes):
            pid = int(prefix["pid"])
            if position and (prefix["host"], pid) not in self.processes:
                # The host's name may be glued to the torn end of the line before.
                self.skipped += 1
                continue
            self.lines += 1
            process = self._process(prefix["host"], pid)
            process.last_line = self.lines
            end = prefixes[position + 1].start() if position + 1 < len(prefixes) else None
            text = line[prefix.end() : end].strip()
            if prefix["level"] != "INFO":
                self._warning(process, text, stamp)
            elif not self._information(process, text, int(prefix["device"])):
                self.skipped += bool(_TORN.search(text))
        return bool(prefixes)

    def by_host(self) -> dict[str, list[Process]]:
        hosts: dict[str, list[Process]] = {host: [] for host, _ in sorted(self.processes)}
        for process in self.processes.values():
            hosts[process.host].append(process)
        return hosts

    def process_of(self, name: str, pid: int) -> Process | None:
        """The torn end of other output may be glued to a host's name, or its own start be torn off."""
        alike = (
            process
            for process in self._by_pid.get(pid, ())
            if name in process.spellings or name.endswith(process.host) or process.host.endswith(name)
        )
        return self.processes.get((name, pid)) or next(alike, None)

    def _process(self, name: str, pid: int) -> Process:
        """Its host is called what most of its lines say."""
        if not (process := self.process_of(name, pid)):
            process = self.processes[name, pid] = Process(name, pid, self.lines)
            known = self._by_pid.setdefault(pid, [])
            known += [process][: MAX_HOSTS_OF_A_PID - len(known)]
        seen = process.spellings
        if name in seen or len(seen) < MAX_SPELLINGS:
            seen[name] += 1
        if name != process.host and (seen[name], -len(name)) > (seen[process.host], -len(process.host)):
            self.processes[name, pid] = self.processes.pop((process.host, pid))
            process.host = name
        return process

    def _information(self, process: Process, text: str, device: int) -> bool:
        if found := _CHANNEL.match(text):
            source, target, way, network, nic, proxy, gpudirect, pointer = found.groups()
            rank, peer = (source, target) if way == "send" else (target, source)
            channel = Channel(
                rank=int(rank),
                peer=int(peer),
                sends=way == "send",
                network=network,
                device=int(nic),
                proxy=int(proxy) if proxy else None,
                direct=bool(gpudirect),
                pointer=pointer,
                communicators=len(process.communicators),
            )
            process.channels[channel] += 1
        elif found := _INIT.search(text):
            pointer, rank, size, gpu, bus_id, comm_id, stage = found.groups()
            address = pci_name_of_bus_id(bus_id)
            communicator = Communicator(pointer, int(rank), int(size), int(gpu), address, comm_id)
            process.announces_start |= stage == "START"
            if communicator not in process.communicators:
                process.communicators.append(communicator)
        elif found := _LOCAL_CHANNEL.match(text):
            process.local_paths.add("P2P" if found[1] == "P2P" else "SHM")
        elif found := _AFFINITY.search(text):
            process.cpus = max(process.cpus, _cpu_count(found[1], found[2] or found[3]))
        elif text.startswith("Using network "):
            process.network = text.removeprefix("Using network ")
        elif text.startswith("NET/Socket : Using"):
            process.sockets = {int(n): name for n, name in re.findall(r"\[(\d{1,4})\]([\w.-]+):", text)}
        elif text.startswith("NET/IB"):
            _read_rdma(process, text, device)
        elif text.startswith("NET/"):
            process.efa.feed(text)
        elif (found := _SETTING.match(text)) and is_setting(found[1]):
            self.settings[found[1]] = found[2]
        else:
            return False
        return True

    def _warning(self, process: Process, text: str, stamp: float | None) -> None:
        text = text[:MAX_TEXT_LENGTH]
        event: Record = {"ts": stamp, "text": text}
        if "Got completion" in text and (status := _STATUS.search(text)):
            nic = re.search(r" hca (\S+)", text)
            event |= {"kind": "rdma_error", "component": nic and _nic(nic[1]), "code": status[1]}
            self.events.append((process, event))
        elif found := _ASYNC.search(text):
            self.events.append((process, event | {"kind": "rdma_event", "component": _nic(*found.groups())}))
        elif text in self.warnings or len(self.warnings) < MAX_WARNINGS:
            self.warnings[text] += 1


def _nic(device: str, port: str = "1") -> str:
    return nic_name(device.removesuffix(DATA_DIRECT_SUFFIX), int(port))


def _cpu_count(mask: str | None, ranges: str | None) -> int:
    """NCCL prints a mask in hexadecimal, and since 2.26 a list."""
    if mask:
        return int(mask.replace(",", ""), 16).bit_count()
    parts = (ranges or "").split(",")
    ends = (part.split("-") for part in parts if re.fullmatch(r"\d{1,5}(-\d{1,5})?", part))
    return sum(int(part[-1]) - int(part[0]) + 1 for part in ends)


def _read_rdma(process: Process, text: str, device: int) -> None:
    if " Using " in text:
        for number, name, port, link in _RDMA_DEVICE.findall(text):
            transport = "roce" if link == "RoCE" else "infiniband"
            process.adapters[int(number)] = (_nic(name, port), transport)
        for number, inside in _FUSED.findall(text):
            members = _RDMA_DEVICE.findall(inside)
            process.fused[int(number)] = [_nic(name, port) for _, name, port, _ in members]
    elif "No device found" in text:
        process.no_rdma_device = True
    elif (found := _VIRTUAL.search(text)) and "+" in found[2]:
        process.fused[int(found[1])] = [_nic(name) for name in found[2].split("+")]
    elif found := _CREATED_QP.search(text):
        process.queue_pairs.setdefault((_nic(found[2], found[1]), int(found[3])), (device, {}))
    elif (found := _QP.search(text)) and int(found[1]) in process.adapters:
        name, transport = process.adapters[int(found[1])]
        known = process.queue_pairs.setdefault((name, int(found[3])), (device, {}))[1]
        known["transport"] = transport
        if found[4]:
            known["mtu"] = 128 << int(found[4])  # enum ibv_mtu
        if (gid := _GID.search(text)) and transport == "roce":
            halves = (int(half, 16).to_bytes(8, "little") for half in gid.groups())
            address = ipaddress.IPv6Address(b"".join(halves))
            known["ip"] = str(address.ipv4_mapped or address)
