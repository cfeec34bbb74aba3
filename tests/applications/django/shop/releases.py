"""The migrations of the first release, and of the next."""

from datetime import timedelta

from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from shop.checks import check, refused
from shop.data import customer_id


def migrate() -> None:
    for target in [["auth"], ["admin"], ["sessions"], ["shop", "0001"]]:
        call_command("migrate", *target, verbosity=0)


def migrate_later() -> None:
    call_command("migrate", verbosity=0)
    apps = MigrationLoader(connection).project_state().apps
    customers, products, reviews = (apps.get_model("shop", name).objects for name in ["Customer", "Product", "Review"])

    customer = customers.get(id=customer_id(1))
    check.assertEqual(customer.points, 10)
    product = products.create(sku="SKU-1", title="long " * 30, price=1, duration=timedelta(hours=1))
    check.assertEqual(products.filter(sku="SKU-1").count(), 2)
    check.assertEqual(products.get(id=product.id).title, "long " * 30)
    with connection.cursor() as cursor:
        check.assertNotIn("order_status_paid", connection.introspection.get_constraints(cursor, "shop_order"))

    reviews.create(customer=customer, product=product, stars=4)
    check.assertEqual(reviews.get(customer__email="user1@example.com").stars, 4)
    with refused():
        reviews.create(customer_id=customer_id(0), product=product, stars=1)
    check.assertEqual(Permission.objects.filter(content_type__model="review").count(), 4)
