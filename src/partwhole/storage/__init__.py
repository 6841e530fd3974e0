"""Models on disk: the run folder and the Hub."""

from partwhole.aliases import add_module_aliases

add_module_aliases(__name__)
