"""Assertions that show what they found."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest import TestCase

from django.db import DataError, IntegrityError, transaction

check = TestCase()


@contextmanager
def refused() -> Iterator[None]:
    """Includes the commit, which is when PostgreSQL checks Django's foreign keys."""
    with check.assertRaises((IntegrityError, DataError)), transaction.atomic():
        yield
