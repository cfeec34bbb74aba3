"""The models of the first release. The later migration is ahead of them."""

import uuid

from django.db import models


class Customer(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    email = models.EmailField(unique=True)
    name = models.CharField(max_length=80)
    is_active = models.BooleanField(default=True)
    profile = models.JSONField(default=dict, blank=True)
    last_ip = models.GenericIPAddressField(null=True, blank=True)
    referrer = models.ForeignKey("self", null=True, blank=True, on_delete=models.SET_NULL, related_name="referred")
    joined_at = models.DateTimeField()


class Tag(models.Model):
    name = models.SlugField(unique=True)


class Product(models.Model):
    sku = models.CharField(max_length=20, unique=True)
    title = models.CharField(max_length=40)
    description = models.TextField(blank=True)
    price = models.DecimalField(max_digits=10, decimal_places=2)
    stock = models.PositiveIntegerField(db_default=5)
    duration = models.DurationField()
    starts_at = models.TimeField(null=True, blank=True)
    tags = models.ManyToManyField(Tag, blank=True)


class Order(models.Model):
    customer = models.ForeignKey(Customer, on_delete=models.CASCADE)
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveIntegerField(default=1)
    status = models.CharField(max_length=10, db_default="new")
    is_paid = models.BooleanField(db_default=False)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        indexes = [models.Index(fields=["status", "is_paid"], name="order_status_paid")]
