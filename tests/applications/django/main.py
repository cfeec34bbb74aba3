"""Runs one of the shop's commands, which scripts/applications describes."""

import os
import sys

import django
from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
    django.setup()

    # Models can only be imported once Django is set up.
    from shop import data, exercise, releases

    match sys.argv[1:]:
        case ["migrate"]:
            releases.migrate()
        case ["seed"]:
            data.seed()
        case ["write"]:
            data.write()
        case ["dump"]:
            data.dump()
        case ["exercise", highest_id]:
            exercise.run(int(highest_id))
        case ["migrate-later"]:
            releases.migrate_later()
        case _:
            execute_from_command_line()
