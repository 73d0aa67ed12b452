import os
from tempfile import TemporaryDirectory

folder = TemporaryDirectory()
os.environ["DATABASE_URL"] = f"sqlite+aiosqlite:///{folder.name}/shop.db"
