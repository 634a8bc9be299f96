from django.contrib import admin
from django.urls import path

from files.models import Document

admin.site.register(Document)
urlpatterns = [path("admin/", admin.site.urls)]
