"""The shop's own reads and writes, on a seeded database. What it writes stays, under new names each time."""

import uuid
from datetime import time, timedelta
from decimal import Decimal

from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import F, Q, Sum
from django.test import Client

from shop.checks import check, refused
from shop.data import DURATIONS, HIGHEST_PRODUCT, HIGHEST_USER, OPENED, PASSWORD, customer_id, new_customer
from shop.models import Customer, Order, Product, Tag


def run(highest_order: int) -> None:
    # First, because even a refused insert moves a counter.
    new_rows_get_new_ids_and_defaults(highest_order)
    customers_are_found()
    products_are_found()
    the_clerk_keeps_session_and_permissions()
    the_admin_site_works()
    constraints_hold()
    relations_change()


def new_name() -> str:
    return uuid.uuid4().hex[:16]


def new_product() -> Product:
    return Product.objects.create(sku=new_name(), title="New", price=Decimal("0.10"), duration=DURATIONS[3])


def new_rows_get_new_ids_and_defaults(highest_order: int) -> None:
    customer, product = new_customer(profile={"tags": ["\N{WATER WAVE}"]}, last_ip="2001:db8::ff"), new_product()
    order = Order.objects.create(customer=customer, product=product)
    check.assertGreater(order.id, highest_order)
    check.assertGreater(product.id, HIGHEST_PRODUCT)
    check.assertGreater(User.objects.create_user(new_name()).id, HIGHEST_USER)

    stored = Order.objects.select_related().get(id=order.id)
    check.assertEqual((stored.status, stored.is_paid, stored.updated_at), ("new", False, order.updated_at))
    check.assertEqual((stored.product.stock, stored.product.price), (5, Decimal("0.10")))
    check.assertEqual(stored.product.duration, DURATIONS[3])
    for field in ["id", "profile", "last_ip", "joined_at"]:
        check.assertEqual(getattr(stored.customer, field), getattr(customer, field))


def customers_are_found() -> None:
    seeded = Customer.objects.filter(email__startswith="user")
    for condition, numbers in [
        (Q(id=customer_id(3)), [3]),
        (Q(id__in=[str(customer_id(4)), customer_id(5).hex]), [4, 5]),
        (Q(referrer__referrer=customer_id(2)), [8, 9, 10, 11]),
        (Q(name__icontains="SEEDED user 2"), [2, 20]),
        (Q(name__contains="SEEDED user 2"), []),
        (Q(email__iexact="USER6@example.com"), [6]),
        (Q(is_active=False), [5, 10, 15, 20]),
        (Q(profile__tier="gold"), [7, 14]),
        (Q(profile__visits__gt=18, profile__has_key="more"), [19, 20]),
        (Q(profile__contains={"visits": 9}), [9]),
        (Q(last_ip="192.0.2.4") | Q(last_ip="2001:db8::5"), [4, 5]),
        (Q(joined_at=OPENED + timedelta(days=12)), [12]),
        (Q(joined_at__day=2, joined_at__hour=1), [2]),
        (Q(order__is_paid=True, order__quantity__gt=15), [16, 18]),
    ]:
        found = seeded.filter(condition).distinct().order_by("joined_at")
        check.assertEqual([customer.id for customer in found], [customer_id(n) for n in numbers], condition)


def products_are_found() -> None:
    # `write` changes the fourth.
    seeded = Product.objects.filter(sku__startswith="SKU-").exclude(sku="SKU-4")
    for condition, numbers in [
        (Q(duration=timedelta(microseconds=1)), [1, 6]),
        (Q(duration__gt=timedelta(days=365)), [3, 8]),
        (Q(duration__lt=timedelta(0)), [9]),
        (Q(starts_at=time(3, 30, 0, 123456)), [2]),
        (Q(price=Decimal("29.85")), [3]),
        (Q(description=""), [1]),
        (Q(description__icontains="CAFé", price__lt=20), [2]),
        (Q(tags__name="tag3"), [3, 7]),
    ]:
        found = seeded.filter(condition).order_by("id")
        check.assertEqual([product.sku for product in found], [f"SKU-{n}" for n in numbers], condition)
    check.assertEqual(seeded.filter(id__lte=3).aggregate(sum=Sum("duration"))["sum"], sum(DURATIONS[1:4], timedelta()))
    ends = Order.objects.filter(customer=customer_id(9), product__sku="SKU-2").annotate(
        end=F("customer__joined_at") + F("product__duration")
    )
    check.assertEqual(ends.get().end, OPENED + timedelta(days=9, minutes=90))


def the_clerk_keeps_session_and_permissions() -> None:
    check.assertEqual(User.objects.get(username="user2").get_all_permissions(), {"shop.view_order", "shop.add_tag"})
    client = Client()
    client.cookies["sessionid"] = Session.objects.earliest("expire_date").session_key
    check.assertEqual(client.get("/admin/shop/order/").status_code, 200)
    check.assertEqual(client.get("/admin/shop/customer/").status_code, 403)


def the_admin_site_works() -> None:
    client = Client()

    def page(path: str) -> str:
        response = client.get(f"/admin/{path}")
        check.assertEqual(response.status_code, 200, path)
        return response.content.decode()

    def submit(path: str, **form: object) -> None:
        check.assertEqual(client.post(f"/admin/{path}", form).status_code, 302, path)

    check.assertFalse(client.login(username="user3", password=PASSWORD))
    submit("login/", username="user1", password=PASSWORD)
    check.assertIn(f"/admin/shop/customer/{customer_id(1)}/change/", page(""))
    check.assertIn("user2", page("auth/user/?q=USER2"))
    check.assertIn("192.0.2.7", page(f"shop/customer/{customer_id(7)}/change/"))
    found = page("shop/customer/?q=sEEDED&is_active__exact=0")
    check.assertIn("user15@example.com", found)
    check.assertNotIn("user14@example.com", found)

    sku, tag = new_name(), Tag.objects.get(name="tag5")
    submit("shop/product/add/", sku=sku, title="Form", price="1.25", stock=2, duration="3 04:05:06", tags=[tag.id])
    product = tag.product_set.get(sku=sku)
    check.assertEqual(product.duration, timedelta(days=3, hours=4, minutes=5, seconds=6))
    check.assertEqual(LogEntry.objects.latest("id").get_edited_object(), product)
    submit(f"shop/product/{product.id}/delete/", post="yes")
    check.assertFalse(Product.objects.filter(sku=sku).exists())
    client.logout()


def constraints_hold() -> None:
    customer, product = new_customer(), Product.objects.get(sku="SKU-1")
    with refused():
        Customer.objects.filter(id=customer.id).update(email="user1@example.com")
    with refused():
        User.objects.create_user("user1")
    with refused():
        Product.tags.through.objects.create(product=product, tag=product.tags.get())
    with refused():
        Order.objects.create(customer_id=uuid.uuid4(), product=product)
    with refused():
        new_customer(referrer_id=uuid.uuid4())
    with refused():
        Customer.objects.filter(id=customer.id).update(name=None)
    with refused():
        Order.objects.create(customer=customer, product=product, quantity=-1)


def relations_change() -> None:
    referrer, product = new_customer(), new_product()
    referred = new_customer(referrer=referrer)
    order = Order.objects.create(customer=referrer, product=product)
    referrer.delete()
    check.assertFalse(Order.objects.filter(id=order.id).exists())
    check.assertIsNone(Customer.objects.get(id=referred.id).referrer_id)

    first, second, third = (Tag.objects.create(name=new_name()) for _ in range(3))
    product.tags.add(first, second)
    product.tags.set([second, third])
    third.delete()
    check.assertEqual(list(product.tags.all()), [second])
