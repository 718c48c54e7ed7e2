import pytest
from hypothesis import given
from hypothesis import strategies as st

from quartzite.model.job_data import (
    INPUT,
    UnreadableRow,
    decode_data,
    encode_data,
    encode_with_input,
)

TEXT = st.text(st.characters() | st.sampled_from('\\"{}\n\ud800'))


@given(st.dictionaries(TEXT, st.none() | st.booleans() | st.integers() | TEXT), TEXT)
def test_arguments_are_stored_as_any_other_key_is(data, arguments):
    assert encode_with_input(data, arguments) == encode_data({**data, INPUT: arguments})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("around", ["", " \n"])
def test_data_is_read_however_another_writer_has_encoded_it(encoding, around):
    text = f'{around}{{"city":"Orléans"}}{around}'

    assert decode_data(text.encode(encoding)) == {"city": "Orléans"}
    with pytest.raises(UnreadableRow, match="not JSON"):
        decode_data(f"{text}x".encode(encoding))
