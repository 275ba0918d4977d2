"""A conversation before and after a trim."""

from tests.configs import assistant, system, user

OK = assistant("OK")
OLD = [system(), user("one"), OK, user("two")]
TRIMMED = [system(), user("two"), OK, user("three")]
