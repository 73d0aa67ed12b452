from django.db import models


class Order(models.Model):
    item = models.TextField()
    shipped = models.BooleanField(default=False)


class Signal(models.Model):
    job = models.TextField()
    text = models.TextField()
