import json
import os

SECRET_KEY = "for tests"
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
ROOT_URLCONF = "urls"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "treadle.contrib.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DATABASES = {"default": json.loads(os.environ["SHOP_DATABASE"]) | {"ATOMIC_REQUESTS": True}}
TASKS = {
    "default": {"BACKEND": "treadle.contrib.django.TreadleBackend", "QUEUES": ["default", "mail", "unserved"]},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}

globals().update(json.loads(os.environ.get("SHOP_SETTINGS", "{}")))
