"""Making rows, and printing them."""

import itertools
import json
import signal
import sys
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from django.apps import apps
from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission, User
from django.contrib.contenttypes.models import ContentType
from django.db import transaction
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import F, Model
from django.test import Client
from django.utils import timezone

from shop.models import Customer, Order, Product, Tag

PASSWORD = "password1"
OPENED = datetime(2024, 3, 31, 1, 30, 0, 123456, UTC)
# The highest ids that `seed` hands out. It deletes those rows again.
HIGHEST_USER, HIGHEST_PRODUCT = 4, 12
DURATIONS = [
    timedelta(0),
    timedelta(microseconds=1),
    timedelta(minutes=90),
    # Beyond the 838 hours of MySQL's TIME.
    timedelta(days=400, seconds=1, microseconds=5),
    timedelta(hours=-1, microseconds=250),
]


def customer_id(number: int) -> uuid.UUID:
    return uuid.uuid5(uuid.NAMESPACE_OID, str(number))


def new_customer(**fields: object) -> Customer:
    return Customer.objects.create(
        email=f"{uuid.uuid4()}@example.com", name="Guest", joined_at=timezone.now(), **fields
    )


@transaction.atomic
def seed() -> None:
    renumber_permissions()
    seed_shop()
    seed_staff()


def renumber_permissions() -> None:
    """As on a site with a history, the same ids mean other things than after a fresh `migrate`."""
    types = list(ContentType.objects.order_by("id"))
    permissions = list(Permission.objects.order_by("id"))
    ContentType.objects.all().delete()
    # The first of each is left out, and comes back under an id that a fresh site lacks.
    new_ids = {old.id: other.id for old, other in zip(types[1:], reversed(types[1:]), strict=True)}
    ContentType.objects.bulk_create(ContentType(new_ids[old.id], old.app_label, old.model) for old in types[1:])
    kept = [old for old in permissions if old.content_type_id in new_ids]
    Permission.objects.bulk_create(
        Permission(id=other.id, name=old.name, content_type_id=new_ids[old.content_type_id], codename=old.codename)
        for old, other in zip(kept, reversed(kept), strict=True)
    )
    ContentType.objects.clear_cache()
    create_permissions(apps.get_app_config(types[0].app_label), verbosity=0)


def seed_shop() -> None:
    tags = [Tag.objects.create(name=f"tag{n}") for n in range(1, 6)]
    products = []
    for n in range(1, HIGHEST_PRODUCT + 1):
        product = Product.objects.create(
            sku=f"SKU-{n}",
            title=f"Guided Tour {n}",
            description="Café \N{WATER WAVE} 'quoted' back\\slash\nsecond line " * (n - 1),
            price=Decimal("9.95") * n,
            duration=DURATIONS[n % len(DURATIONS)],
            starts_at=(OPENED + timedelta(hours=n)).time() if n % 4 else None,
        )
        product.tags.set(tags[: n % 4])
        products.append(product)
    for n in range(1, 21):
        customer = Customer.objects.create(
            id=customer_id(n),
            email=f"user{n}@example.com",
            name=f"Seeded User {n}",
            is_active=n % 5 != 0,
            profile={"tier": "gold" if n % 7 == 0 else "basic", "visits": n, "more": [1.5, None, True, {"é": '"'}]},
            last_ip=[None, f"192.0.2.{n}", f"2001:db8::{n}"][n % 3],
            referrer_id=customer_id(n // 2) if n > 1 else None,
            joined_at=OPENED + timedelta(days=n),
        )
        for product in products[n % 9 : n % 9 + 2]:
            Order.objects.create(customer=customer, product=product, quantity=n, is_paid=n % 2 == 0)
    Order.objects.filter(customer=customer_id(20)).delete()
    Product.objects.filter(id__gt=HIGHEST_PRODUCT - 2).delete()


def seed_staff() -> None:
    owner = User.objects.create_superuser("user1", password=PASSWORD)
    clerks = Group.objects.create(name="clerks")
    clerks.permissions.add(Permission.objects.get(codename="view_order"))
    clerk = User.objects.create_user("user2", password=PASSWORD, is_staff=True)
    clerk.groups.add(clerks)
    clerk.user_permissions.add(Permission.objects.get(codename="add_tag"))
    User.objects.create_user("user3", password=PASSWORD, is_staff=True, is_active=False)
    User.objects.create_user(f"user{HIGHEST_USER}").delete()
    LogEntry.objects.log_actions(owner.id, Customer.objects.filter(id=customer_id(1)), ADDITION)
    Client().force_login(clerk)


def write() -> None:
    """Leaves alone the seeded values that `exercise` reads."""
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    product, tag = Product.objects.get(sku="SKU-4"), Tag.objects.get(name="tag5")
    guests: list[Customer] = []
    for n in itertools.count():
        with transaction.atomic():
            guests.append(new_customer(profile={"round": n}, referrer=guests[-1] if guests else None))
            order = Order.objects.create(customer=guests[-1], product=product)
        order.status, order.is_paid = "paid", True
        order.save()
        Product.objects.filter(id=product.id).update(stock=F("stock") + 1, duration=timedelta(days=40, microseconds=n))
        # The same pair comes back under a new id.
        (product.tags.remove if n % 2 else product.tags.add)(tag)
        if n % 3 == 2:
            guests.pop(0).delete()
        if n == 0:
            print("writing", file=sys.stderr)
        if stop.is_set():
            break
        time.sleep(0.25)
    # Only the counter remembers this id.
    last = Order.objects.create(customer=guests[-1], product=product)
    print(last.id)
    last.delete()


def dump() -> None:
    models: list[type[Model]] = [*apps.get_models(include_auto_created=True), MigrationRecorder.Migration]
    for model in models:
        # Servers order rows and JSON keys differently. `repr` shows a value's type too.
        rows = (json.dumps(row, sort_keys=True, default=repr) for row in model._default_manager.values())
        for row in sorted(rows):
            print(model._meta.db_table, row)
