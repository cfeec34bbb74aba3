from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]

    operations = [
        migrations.AddField("customer", "points", models.IntegerField(default=10)),
        migrations.AlterField("product", "title", models.CharField(max_length=200)),
        # Django finds a unique constraint by its columns, and an index by its name.
        migrations.AlterField("product", "sku", models.CharField(max_length=20)),
        migrations.RemoveIndex("order", "order_status_paid"),
        migrations.CreateModel(
            "Review",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("customer", models.ForeignKey("shop.customer", models.CASCADE)),
                ("product", models.ForeignKey("shop.product", models.CASCADE)),
                ("stars", models.PositiveSmallIntegerField()),
            ],
        ),
    ]
