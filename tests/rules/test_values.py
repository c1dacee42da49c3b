import pytest

from token_server.rules.values import value_text


def test_an_object_with_no_text_of_its_own_is_not_a_value():
    class User:
        pass

    with pytest.raises(ValueError, match="holds a User"):
        value_text(User())
