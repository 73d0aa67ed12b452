from django.db import transaction
from django.http import Http404, JsonResponse
from django.shortcuts import redirect, render
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch

from notes.models import Note
from notes.tasks import count_words


def write(request):
    if request.method != "POST":
        return render(request, "notes/write.html")
    with transaction.atomic():  # The note and its job commit together.
        note = Note.objects.create(text=request.POST.get("text", ""))
        result = count_words.enqueue(note.pk)
    return redirect("count", result.id)


def count(request, result_id):
    try:
        result = count_words.get_result(result_id)
    except (TaskResultDoesNotExist, TaskResultMismatch):
        raise Http404 from None
    words = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "words": words})
