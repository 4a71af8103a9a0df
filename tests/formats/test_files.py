"""What holds for files of every format."""

import gzip
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabriclens.model.errors import BadInputError
from tests.formats.nccl_lines import job, timeout
from tests.formats.reading import Read, text, written
from tests.support import FIXTURES

CONTENTS = {
    **{
        name: (FIXTURES / name).read_text()
        for name in (
            "slurm/sacct.txt",
            "slurm/squeue.json",
            "slurm/scontrol-show-job.txt",
            "slurm/listpids-n3.txt",
            "rdma/sysfs-rxe0.txt",
            "rdma/rdma-res-qp.json",
            "hang/fr-rank0.json",
        )
    },
    "log": job() + "step 1 time 2s\n" + timeout(0),
}
SAVINGS = {
    "bom": lambda content: content.encode("utf-8-sig"),
    "utf-16": lambda content: content.encode("utf-16"),
    "crlf": lambda content: content.replace("\n", "\r\n"),
    "gzip": lambda content: gzip.compress(content.encode()),
    "blank lines around": lambda content: f"\n{content}\n\n",
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", CONTENTS)
def test_however_it_was_saved(tmp_path, name, saving):
    plain, saved = text(tmp_path, CONTENTS[name], "a0"), text(tmp_path, SAVINGS[saving](CONTENTS[name]), "a0")
    assert (saved.format, saved.records, saved.skipped) == (plain.format, plain.records, 0)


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
    assert text(tmp_path, CONTENTS["slurm/scontrol-show-job.txt"] + job()).format == "nccl-log"
