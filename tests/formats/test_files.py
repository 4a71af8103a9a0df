"""What holds for files of every format."""

import gzip
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabriclens.formats.recognition import TEXT_FORMATS
from fabriclens.model.errors import BadInputError
from tests.formats.json_documents import DOCUMENTS
from tests.formats.nccl_lines import job
from tests.formats.reading import Read, text, written
from tests.formats.text_documents import TEXTS

CONTENTS = TEXTS | {name: json.dumps(document, indent=1) for name, document in DOCUMENTS.items()}
REPORTS = [name for name, content in TEXTS.items() if any(fits(content) for fits, _ in TEXT_FORMATS)]
SAVINGS = {
    "bom": lambda content: content.encode("utf-8-sig"),
    "utf-16": lambda content: content.encode("utf-16"),
    "crlf": lambda content: content.replace("\n", "\r\n"),
    "cr": lambda content: content.replace("\n", "\r"),
    "gzip": lambda content: gzip.compress(content.encode()),
    "blank line above": lambda content: f"\n{content}",
    "blank lines below": lambda content: content + "\n\n" * content.endswith("\n"),
}
COPYINGS = {
    "colours": lambda content: "".join(f"\x1b[32m{line}\x1b[0m\n" for line in content.splitlines()),
    "no-break spaces": lambda content: content.replace(" ", "\N{NO-BREAK SPACE}"),
    "nuls": lambda content: content.replace("\n", "\0\n"),
}


def what_is_read(folder, content):
    """Without the numbers of lines."""
    read = text(folder, content, "a0")
    records = {kind: [row | {"line": None} for row in rows] for kind, rows in read.records.items()}
    return read.format, records, read.details, read.skipped


@pytest.mark.parametrize("name", CONTENTS)
def test_however_it_was_saved(tmp_path, name):
    plain = what_is_read(tmp_path, CONTENTS[name])
    for saving, save in SAVINGS.items():
        assert what_is_read(tmp_path, save(CONTENTS[name])) == plain, saving


@pytest.mark.parametrize("name", REPORTS)
def test_however_a_report_was_copied(tmp_path, name):
    report = TEXTS[name].rstrip("\n") + "\n"
    plain = what_is_read(tmp_path, report)
    for copying, copy in COPYINGS.items():
        assert what_is_read(tmp_path, copy(report)) == plain, copying


def test_a_name_that_ends_in_gz_does_not_decide(tmp_path):
    assert text(tmp_path, job(), "unpacked.log.gz").format == "nccl-log"


@settings(max_examples=150)
@given(
    st.sampled_from(list(CONTENTS)),
    st.floats(0, 1),
    st.integers(0, 3000),
    st.text(alphabet='9-"[]{}|=:,\n x', max_size=30),
)
def test_damage_gives_records_or_one_clear_line(tmp_path_factory, name, share, length, insert):
    content, folder = CONTENTS[name], tmp_path_factory.mktemp("damaged")
    at = round(share * len(content))
    try:
        read = text(folder, content[:at] + insert + content[at + length :], "a0")
    except BadInputError as error:
        assert str(error).startswith(f"{folder}/a0: ")
    else:
        assert read.format


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"hello\n", "not a format"),
        (b"\x7fELF\0\0", "not a format"),
        (b'{"a": 1}', "not a format"),
        (b'{"jobs": [', "cut short"),
        (b"\x1f\x8b\x08", "cannot be read"),
    ],
)
def test_a_file_that_is_not_read_says_why(tmp_path, content, words):
    with pytest.raises(BadInputError, match=words):
        text(tmp_path, content)


def test_a_folder_is_searched_and_what_is_passed_over_is_named(tmp_path):
    (tmp_path / "deep").mkdir()
    for name, content in (
        ("deep/a.log", job()),
        ("notes.txt", "hello"),
        ("trace_1", '{"version": "2.9", "entr'),
    ):
        written(tmp_path, content, name)
    os.mkfifo(tmp_path / "pipe")
    read = Read(tmp_path)
    assert read.format == "nccl-log"
    assert "trace_1: not valid JSON" in read.notes[0]
    assert read.notes[1] == "Passed over as of no known format: notes.txt."


def test_a_log_that_begins_with_scontrols_output_is_still_a_log(tmp_path):
    assert text(tmp_path, TEXTS["scontrol-show-job.txt"] + job()).format == "nccl-log"
