"""A capture of a terminal gives what its commands' clean output gives."""

import json

import pytest

from fabriclens.formats.terminal import outputs
from tests.formats.json_documents import DOCUMENTS
from tests.formats.reading import text
from tests.formats.test_files import CONTENTS, what_is_read
from tests.formats.text_documents import TEXTS

BASH = "\x1b[?2004h\x1b]0;ann@login1: ~\a\x1b[01;32mann@login1\x1b[00m:\x1b[01;34m~\x1b[00m$ "
BANNER = (
    "login as: root\nWelcome to Ubuntu 22.04\n\n  System information as of Mon Jan  5 09:00:00 UTC 2026\n"
    "[ Use of this switch, port or host, is watched ]\nLast login: Mon Jan  5 08:00:00 2026 from 10.0.0.9\n"
)
MORE = "\x1b[7m--More--(40%)\x1b[27m\r\x1b[K"
LESS = ":\x1b[K\r\x1b[K"


def paged(content, prompt):
    return "".join(prompt * (n % 3 == 2) + line for n, line in enumerate(content.splitlines(keepends=True)))


def crlf(content):
    return content.replace("\n", "\r\n")


CAPTURES = {
    "script": lambda it: crlf(
        f'Script started on 2026-01-05 09:00:00+00:00 [TERM="xterm"]\n{BASH}comm\b\x1b[Kmand \\\n> -x\n'
        f"\x1b[?2004l\r\x1b[?1h\x1b=\r{paged(it, LESS)}\x1b[7m(END)\x1b[27m\x1b[K\r\x1b[K\x1b[?1l\x1b>"
        f"{BASH}exit\n\x1b[?2004l\rexit\n\nScript done on 2026-01-05 09:00:09+00:00\n"
    ),
    "putty": lambda it: crlf(
        f"{'=~' * 11}= PuTTY log 2026.01.05 09:00:00 {'=~' * 11}=\n{BANNER}[root@n1 ~]# sudo command\n"
        f"[sudo] password for root: \n{paged(it, MORE).rstrip()}[root@n1 ~]# "
    ),
    "switch": lambda it: crlf(
        f"leaf1>enable\nleaf1#show it\n{paged(it, ' --More-- ' + chr(8) * 9 + ' ' * 9 + chr(8) * 9)}leaf1#"
    ),
    "screen": lambda it: (
        "(base) ann@n1 runs % command\n"
        + paged(it, "---(more 40%)---\n").expandtabs()
        + "(base) ann@n1 runs % \n"
    ),
    "begun late": lambda it: f"{it}bash-5.1$ ",
    "root": lambda it: f"# cat it\n{it}# ",
}


@pytest.mark.parametrize("name", CONTENTS)
def test_a_capture_of_any_format_reads_as_the_clean_output(tmp_path, name):
    clean = CONTENTS[name].removeprefix("\ufeff").rstrip("\n") + "\n"
    expected = what_is_read(tmp_path, clean)
    assert [kind for kind, it in CAPTURES.items() if what_is_read(tmp_path, it(clean)) != expected] == []


def test_each_command_of_a_session_is_read_and_one_of_no_known_format_is_named(tmp_path):
    printed = {
        "ibnetdiscover": TEXTS["ibnetdiscover.txt"],
        "TOKEN=secret sudo ibstat -l": "mlx5_0\n",
        "ibqueryerrors": TEXTS["ibqueryerrors.txt"],
        "lldpctl -f json": json.dumps(DOCUMENTS["lldp json"]),
        "nvidia-smi -q": TEXTS["nvidia-smi.txt"],
    }
    session = "".join(f"root@n1:~# {command}\n{output}" for command, output in printed.items())
    read = text(tmp_path, session, "session", host="n1")
    assert read.format == "ibnetdiscover+ibqueryerrors+lldp+nvidia-smi-text"
    assert len(read.cables()) == 24 + 1
    assert "In session, the output of ibstat was passed over." in read.notes
    with_log = text(tmp_path, f"{session}root@n1:~# dmesg\n{TEXTS['kernel']}", host="n1")
    assert set(with_log.format.split("+")) == {
        *read.format.split("+"),
        *text(tmp_path, TEXTS["kernel"]).format.split("+"),
    }


def test_a_damaged_output_or_a_document_costs_no_log(tmp_path):
    log, document = TEXTS["Megatron"], json.dumps(DOCUMENTS["lldp json"])
    read = text(tmp_path, f'$ cat config\n{{"lr": ...\n$ train\n{log}{document}\n')
    assert read.records["iterations"] == text(tmp_path, log).records["iterations"]
    assert "an output was passed over: not valid JSON" in " ".join(read.notes)


@pytest.mark.parametrize("name", ["lldp json", "rdma-tool"])
def test_json_between_a_warning_and_a_prompt_of_no_known_form(tmp_path, name):
    clean = json.dumps(DOCUMENTS[name], indent=1)
    for around in ("Warning: Permanently added 'n1'\n{}\n", "{}\nn1 ~ λ ", "n1 ~ λ command\n{}n1 ~ λ "):
        assert what_is_read(tmp_path, around.format(clean)) == what_is_read(tmp_path, clean)


def test_what_only_looks_like_a_prompt_is_output():
    lines = "# rack 3\nsw#1,1,n1,eth0\npdsh@login1: n1: 50% > done\n"
    lines += "loss: 3 $ each\n 10%|#  |\r 20%|## |\nlines 1-3 differ\n"
    assert [output.text for output in outputs(f"$ cat it\n{lines}$ ")] == [lines]
