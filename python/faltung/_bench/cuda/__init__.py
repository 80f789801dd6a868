"""Races Faltung against PyTorch on a GPU; `faltung bench --device cuda` is its front end.

`jobs` says what is measured. `worker` hands each job to a `runner` in a process of its own, which
alone imports PyTorch, and `report` shows the outcomes.
"""
