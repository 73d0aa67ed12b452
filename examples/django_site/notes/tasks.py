from django.tasks import task

from notes.models import Note
from treadle.contrib.django import app


@task
def count_words(note_id):
    note = Note.objects.get(pk=note_id)
    note.words = len(note.text.split())
    note.save()
    return note.words


@task(priority=-10)
async def delete_empty():
    await Note.objects.filter(words=0).adelete()


app.schedule("tidy", delete_empty.prepare(), cron="@daily")
