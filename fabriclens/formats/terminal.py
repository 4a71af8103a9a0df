"""A capture of a terminal, as what its commands printed.

Not with an emulator such as pyte, which needs the window's width, and keeps only a progress bar's last state.
"""

import re
from contextlib import suppress
from json import JSONDecoder
from typing import NamedTuple

from fabriclens.formats.parsed import without_colour

_PROMPTS = (
    r"\[?[\w.-]+@[\w.-]+(?::\S*| \S+)? ?[$#%>](?= |$)",  # bash, zsh, fish, Cumulus, SONiC, Junos
    r"[\w.-]+:[~/]\S* ?[$#](?= |$)",  # SUSE, Alpine
    r"-?(?:ba|z|k)?sh-[\d.]+[$#]",
    r"PS [A-Z]:\\[^>\n]*>",
    r"[$\u276f\u279c](?= |$)",
    r"# $",
    r"[\w.-]+ \[[\w :-]+\] (?:\([^()\n]+\) )?[#>]",  # MLNX-OS
    # EOS, NX-OS and SR Linux. A name with a # in it looks the same, so the command must be theirs.
    r"(?:[AB]:)?[A-Za-z][\w.-]*(?:\([\w./-]+\))?[#>]"
    r"(?= ?(?:(?:sho?w?|info|bash|term\w*|en\w*|exit|quit)\b|$))",
)
_COMMAND = re.compile(
    rf"^(?:%? *\r)*(?:\([\w.-]+\) )*(?P<prompt>{'|'.join(_PROMPTS)})(?P<command>(?:.*\\\n)*.*)\n?",
    re.MULTILINE,
)
# Root's bare prompt looks like a comment. It counts in a file that begins with it and one of these programs.
_AS_ROOT = re.compile(
    r"^#(?= (?:sudo|ssh|cat|curl|dmesg|journalctl|lspci|ethtool|lldp(?:ctl|cli)|gnmic|snmp\w*walk|[a-z]+-smi"
    r"|rdma (?:-\S+|link|res\w*|stat\w*)"
    r"|ib(?:netdiscover|linkinfo|queryerrors|route|tracert)|perfquery|dump_fts|s(?:acct|queue|info|control))\s)",
    re.MULTILINE,
)
_REMARK = re.compile(
    r"^\r*(?:Script (?:started|done) on |(?:=~)+= PuTTY log |\[sudo\] password for |--\{ .*\}--\[.*\]--"
    r"|(?:Shared c|C)onnection to \S+ closed|logout$).*\n?",
    re.MULTILINE,
)
_LOGIN_BANNER = re.compile(r"\A.*^Last (?:failed )?login: [^\n]*\n?", re.MULTILINE | re.DOTALL)
# A pager rubs its prompt out again. In a copy of the screen, it stands on a line of its own.
_PAGER = re.compile(
    r"^\r*(?: *<?-{2,4} ?\(?[Mm]ore(?: \d+%)?\)? ?-{2,4}>?(?:\(\d+%\))?|\(END\)"
    r"|lines \d+-\d+(?:/\d+)?(?: \(END\))?"
    r"|:(?=\r|$))(?: *[\b\r]+(?: +[\b\r]+)*| *\n| *\Z)",
    re.MULTILINE,
)
# The window's title, and switches of the keypad, the cursor and the character set.
_CONTROL = re.compile(r"\x1b(?:[\]k][^\a\x1b\n]*(?:\a|\x1b\\)|[=>78]|[()][0AB])|[\a\x0f]")
_CURSOR_LEFT = re.compile(r"\x1b\[\d*D")
_JSON_AT_MARGIN = re.compile(r'^(?:\{\s*"|\[\s*\{)', re.MULTILINE)
_NAMES_THE_SUBJECT = re.compile(r"\bethtool +(?:-S|--statistics) +[\w.@-]+")
_BEFORE_PROGRAM = re.compile(r"(?:sudo|time|\w+=\S*|-\S*)$")


class Output(NamedTuple):
    program: str
    """Without its arguments, which may hold a password. Empty if the capture does not show it."""
    text: str


def _shown(text: str) -> str:
    text = without_colour(_CURSOR_LEFT.sub("\b", _CONTROL.sub("", text)))
    text = text.replace("\N{NO-BREAK SPACE}", " ").replace("\0", "")
    if _AS_ROOT.match(text.lstrip()):
        text = _AS_ROOT.sub("$", text)
    return re.sub(r"(?<!\r)\r+\n", "\n", text) if "\n" in text else text.replace("\r", "\n")


def is_capture(ends: str) -> bool:
    """By the start and the end of a file."""
    shown = _shown(ends)
    return any(sign.search(shown) for sign in (_COMMAND, _REMARK, _LOGIN_BANNER, _PAGER))


def outputs(capture: str) -> list[Output]:
    """What stands before the first prompt counts too: the capture may have begun late."""
    text = _PAGER.sub("", _REMARK.sub("", _shown(capture)))
    # After an output that lacks its last line feed, as curl's does, the prompt is in mid-line.
    for prompt in {found["prompt"] for found in _COMMAND.finditer(text) if "@" in found["prompt"]}:
        text = re.sub(rf"(?<=[^\s])(?={re.escape(prompt)})", "\n", text)
    before, *rest = _COMMAND.split(text)
    printed = (
        Output(_program(command), _with_subject(command, _LOGIN_BANNER.sub("", output).lstrip("\r")))
        for command, output in zip(["", *rest[1::3]], [before, *rest[2::3]], strict=True)
    )
    return [output for output in printed if output.text.strip()]


def _with_subject(command: str, output: str) -> str:
    """Without it, two interfaces' counters would pass for two readings of one."""
    found = _NAMES_THE_SUBJECT.search(command)
    return f"{found[0]}\n{output}" if found and output.strip() else output


def _program(command: str) -> str:
    return next((word for word in command.split() if not _BEFORE_PROGRAM.match(word)), "")


def json_within(text: str) -> str | None:
    """The one document between a banner, a warning or a prompt of no known form."""
    if start := _JSON_AT_MARGIN.search(text):
        with suppress(ValueError, RecursionError):
            end = JSONDecoder().raw_decode(text, start.start())[1]
            if not re.search(r'\{|":', text[: start.start()] + text[end:]):
                return text[start.start() : end]
    return None
