"""The first release's import path of the functions that are now in `drawing`, `parsing` and the tasks."""

from partwhole.aliases import add_module_aliases

add_module_aliases(__name__)
