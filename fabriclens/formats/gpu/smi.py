"""`nvidia-smi -q`, as XML or plain text. Several reports may follow each other, as from a loop."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from fabriclens.formats.gpu.smi_fields import Reading, add_readings, pick
from fabriclens.formats.parsed import Origin, Parsed, leading_number, whole_number
from fabriclens.formats.timestamps import any_stamp
from fabriclens.model.errors import BadInputError

XML_ROOT = re.compile("<nvidia_smi_log")
BANNER = re.compile(r"^=+NVSMI LOG=+[ \t]*$", re.MULTILINE)
_GPU_HEADING = re.compile(r"^GPU ([0-9A-Fa-f]{4,8}:[0-9A-Fa-f:.]+)[ \t]*$", re.MULTILINE)


def read_xml(text: str, origin: Origin) -> Parsed:
    parsed, readings = Parsed("nvidia-smi-xml"), []
    reports = re.findall(r"<nvidia_smi_log>.*?</nvidia_smi_log>", text, re.DOTALL)
    parsed.skipped = text.count("<nvidia_smi_log") - len(reports)
    if not reports:
        raise BadInputError("nvidia-smi's report is cut short")
    extras: dict[str | None, dict[str, object]] = {}
    for report in reports:
        try:
            root = ElementTree.fromstring(report)
        except (ParseError, DefusedXmlException) as error:
            raise BadInputError(f"not valid XML: {error}") from None
        gpus = root.findall("gpu")
        values = [{"pci": gpu.get("id", "")} | pick("xml", gpu.findtext) for gpu in gpus]
        new = _report(parsed, {child.tag: child.text or "" for child in root}, values, origin)
        extras |= {reading.gpu: _extras(gpu) for reading, gpu in zip(new, gpus, strict=True)}
        readings += new
    add_readings(parsed, readings, origin.host)
    for details in parsed.details["gpus"]:
        details |= extras[details["gpu"]]
    return parsed


def read_text(text: str, origin: Origin) -> Parsed:
    parsed, readings = Parsed("nvidia-smi-text"), []
    for report in BANNER.split(text)[1:]:
        top, *rest = _GPU_HEADING.split(report)
        values = [
            {"pci": pci} | pick("text", _outline(body).get)
            for pci, body in zip(rest[::2], rest[1::2], strict=True)
        ]
        readings += _report(parsed, _outline(top), values, origin)
    if not readings:
        raise BadInputError("nvidia-smi's report is cut short")
    add_readings(parsed, readings, origin.host)
    return parsed


def _outline(text: str) -> dict[str, str]:
    """Values by their path of indented headings."""
    values: dict[str, str] = {}
    above: list[tuple[int, str]] = []
    for line in filter(str.strip, text.splitlines()):
        name, _, value = line.partition(":")
        depth = len(name) - len(name.lstrip())
        above = [*(entry for entry in above if entry[0] < depth), (depth, "_".join(name.lower().split()))]
        values.setdefault("/".join(heading for _, heading in above), value.strip())
    return values


def _report(
    parsed: Parsed, top: dict[str, str], gpus: Sequence[dict[str, str]], origin: Origin
) -> list[Reading]:
    time = any_stamp(top.get("timestamp", ""), origin.zone, origin.time)
    parsed.details = {"driver": top.get("driver_version"), "dated": time is not None}
    # A report of only some GPUs does not show their indexes.
    complete = whole_number(top.get("attached_gpus")) == len(gpus)
    return [
        Reading(time or origin.time, values | ({"index": str(index)} if complete else {}))
        for index, values in enumerate(gpus)
    ]


def _extras(gpu: Element) -> dict[str, object]:
    def numbers(path: str, prefix: str = "") -> dict[str, float | None]:
        return {node.tag.removeprefix(prefix): leading_number(node.text) for node in gpu.findall(path)}

    return {
        "instant_power_w": leading_number(gpu.findtext("gpu_power_readings/instant_power_draw")),
        "mig_devices": len(gpu.findall("mig_devices/mig_device")),
        "reason_totals_us": numbers("clocks_event_reasons_counters/*", "clocks_event_reasons_counters_"),
        "ecc_totals": numbers("ecc_errors/volatile/*"),
        "pids": [whole_number(pid.text) for pid in gpu.findall("processes/process_info/pid")],
    }
