"""Whatever befell a text file, its reader gives records or names the file. Any other exception is a bug."""

import re
from datetime import UTC

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fabriclens.formats.files import FileReader
from fabriclens.formats.parsed import Origin
from fabriclens.formats.recognition import TEXT_FORMATS
from fabriclens.model.errors import BadInputError
from tests.formats.reading import text, written
from tests.formats.text_documents import TEXTS
from tests.support import T0

PARTS = (r"\d+", r"\w+", r"[^\w\s]", r"\s+", r".*\n", r"(?s)\n.*")
ODD = (
    "",
    "x",
    "-1",
    "0",
    "9" * 30,
    "9" * 5000,
    "1e999",
    "nan",
    "²",
    "1.2.3",
    "0x",
    "00:99:99",
    *':,"[]=|(\n\t\0',
)


def test_each_text_format_is_among_them():
    read = {next((read for fits, read in TEXT_FORMATS if fits(it)), None) for it in TEXTS.values()}
    assert read >= {read for _, read in TEXT_FORMATS}


@pytest.mark.parametrize("name", TEXTS)
def test_undamaged_each_is_read(tmp_path, name):
    read = text(tmp_path, TEXTS[name], "a0")
    assert read.records or any(read.details.values())


@pytest.mark.parametrize("name", TEXTS)
@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(PARTS), st.integers(0, 2000), st.sampled_from(ODD)), max_size=6))
def test_damage_gives_records_or_one_clear_line(tmp_path_factory, name, changes):
    damaged = TEXTS[name][:6000]
    for part, place, odd in changes:
        if found := list(re.finditer(part, damaged)):
            start, end = found[place % len(found)].span()
            damaged = damaged[:start] + odd + damaged[end:]
    file = written(tmp_path_factory.mktemp("damaged"), damaged, "a0")
    reader = FileReader(Origin(T0, zone=UTC))
    try:
        reader.add(file)
    except BadInputError as error:
        assert str(error).startswith(f"{file}: ")
    else:
        assert all(part.parsed.format for part in reader.parts())


@pytest.mark.parametrize(
    "content",
    [f"step {'9' * 19} | loss 2.0 | time 2s\n" * 3, TEXTS["perfquery.txt"].replace("1", "9" * 5000)],
)
def test_a_number_that_is_too_large(tmp_path, content):
    with pytest.raises(BadInputError):
        FileReader(Origin(T0)).add(written(tmp_path, content))
