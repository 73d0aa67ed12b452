"""These run in a process of the project, with its real database and a worker of the queues default and mail."""

import django

django.setup()
