"""Passing variables, and the arrays that a block writes, through a branch or loop of the graph.

A variable that may name either of two arrays gets an allocation of its own, with a flag for each
other allocation that says whether the two are one. A write to either then reaches both.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kiln._imperative import forms
from kiln._imperative.attempt import Attempt, Variables
from kiln._imperative.forms import ANYTHING, Array, Form, Impossible, Optional, Path, Unusable
from kiln._imperative.journal import Frame, Place
from kiln._native import Value
from kiln._tracing import refusals
from kiln._tracing.trace import current
from kiln._tracing.views import Allocation, Region, View

State = dict[Place, Any]
Link = tuple[Path, Path | Allocation]

_STALE = Unusable("a variable is read by code that Kiln did not expect to need it")


def relation(view: View, other: View | Allocation) -> Any:
    """Whether two arrays are one: False, True or a traced flag. None if they may overlap."""
    allocation = other.allocation if isinstance(other, View) else other
    flag = allocation is view.allocation or view.allocation.suspects.get(allocation, False)
    is_part = view.parent is not None or getattr(other, "parent", None) is not None
    return None if flag is not False and is_part else flag


class Join:
    def __init__(self, attempt: Attempt, variables: Variables, extra: Sequence[Place]) -> None:
        self._trace = current()
        self._journal = attempt.journal
        self.assigned = [*variables.assigned, *extra]
        self._unneeded = set(self.assigned) - {*variables.needed, *extra}
        self._names = {place: place for place in self.assigned}
        self._first_region = self._trace.memory.begun + 1
        self._constants: dict[int, tuple[Any, View]] = {}
        self._assembled: list[Any] = []
        self.first_symbol = self._trace.graph.symbol_count
        self.forms: dict[Place, Form] = {}
        self.links: dict[Link, bool] = {}  # Whether each has a flag.
        self.written: list[Allocation] = []

    def needed(self, changes: State) -> State:
        kept = (place for place in changes if place not in self._unneeded)
        return {self._names.get(place, place): changes[place] for place in kept}

    def set_form(self, place: Place, form: Form) -> bool:
        """Says whether that is news."""
        if not place.is_variable and isinstance(form, Impossible | Optional):
            reason = form.reason if isinstance(form, Impossible) else "is None or missing on a path"
            raise refusals.TracingError(refusals.PATHS.format(f"{place.name} {reason}"))
        before, self.forms[place] = self.forms.get(place), form
        return before != form

    def learn_writes(self, region: Region) -> bool:
        found = [allocation for allocation in region.written if allocation not in self.written]
        self.written += found
        return bool(found)

    def leaves(self, state: State) -> Iterator[tuple[Path, Any, Any]]:
        for place, form in self.forms.items():
            yield from forms.leaves(form, state[place], (place,))

    def views(self, state: State) -> dict[Path, View]:
        found = (x for x in self.leaves(state) if type(x[1]) is Array and x[2] is not ANYTHING)
        return {path: self._view_of(leaf) for path, _, leaf in found}

    def _view_of(self, leaf: Any) -> View:
        if type(leaf) is not np.ndarray:
            return self._trace.array(leaf).storage  # type: ignore[no-any-return]
        # The function may write one of its own later, which only a traced array would show.
        if self._journal.site_of(leaf) is not None:
            raise refusals.NumPyWritten(leaf)
        if id(leaf) not in self._constants:
            view = self._trace.array(leaf).storage
            view.allocation.born = 0
            self._constants[id(leaf)] = leaf, view
        return self._constants[id(leaf)][1]

    def links_in(self, state: State) -> dict[Link, Any]:
        """The pairs of arrays that may share memory, each with what `relation` says of it."""
        views = self.views(state)
        links: dict[Link, Any] = {
            (a, b): relation(views[a], views[b]) for a, b in itertools.combinations(views, 2)
        }
        for path, view in views.items():
            for other in (view.allocation, *view.allocation.suspects):
                if other.born < self._first_region:
                    links[path, other] = relation(view, other)
        return {link: flag for link, flag in links.items() if flag is not False}

    def learn_links(self, state: State) -> bool:
        before = dict(self.links)
        for link, flag in self.links_in(state).items():
            self.links[link] = self.links.get(link, True) and flag is not None
        return self.links != before

    def _containers(self, state: State) -> list[Any]:
        """The lists and dicts that `unpack` makes anew."""
        return [x for place, form in self.forms.items() for x in forms.mutable(form, state[place])]

    def has_own_containers(self, state: State, frame: Frame) -> bool:
        """Whether the block made each of them, and put it in just one place."""
        found = self._containers(state)
        others = {id(x) for x in found} - {id(x) for x in self._assembled}
        return len(others) == len(found) and not any(
            self._journal.is_older(x, frame) for x in found
        )

    def pack(self, state: State) -> list[Value]:
        graph, found = self._trace.graph, self.links_in(state)
        for container in self._containers(state):
            self._journal.must_stay(container)
        values = [forms.graph_value(form, leaf) for _, form, leaf in self.leaves(state)]
        flags = (found.get(link, False) for link, has_flag in self.links.items() if has_flag)
        values += [graph.call("asarray", graph.value(flag), bool) for flag in flags]
        return values + [allocation.current() for allocation in self.written]

    def unpack(
        self, values: Sequence[Value], links: Any = None, are_others_possible: bool = True
    ) -> tuple[State, dict[Path, Allocation]]:
        """Also assigns the written arrays. Of the links it makes only `links`, if that is given."""
        trace = self._trace
        for allocation, value in zip(reversed(self.written), reversed(values), strict=False):
            trace.memory.assign(allocation, value)
        remaining, parts, made = iter(values), [], {}
        for path, form, _ in self.leaves(dict.fromkeys(self.forms, ANYTHING)):
            value = next(remaining)
            if type(form) is Array:
                parts.append(trace.allocate(value, form.is_dense))
                made[path] = parts[-1].storage.allocation
            else:
                parts.append(trace.wrap(value.weakened() if form.is_weak else value))
        for link, has_flag in self.links.items():
            flag, (path, other) = next(remaining) if has_flag else None, link
            if path in made and (type(other) is Allocation or other in made):
                if links is None or link in links:
                    made[path].link(other if type(other) is Allocation else made[other], flag)  # type: ignore[index]
        containers: list[Any] = []
        leaves = iter(parts)
        state = {p: forms.assemble(f, leaves, p.name, containers) for p, f in self.forms.items()}
        self._assembled += containers
        for container in containers:
            self._journal.note_birth(container)
            if are_others_possible and not isinstance(container, tuple):
                self._journal.must_stay(container)
        return state, made

    def store(self, state: State) -> None:
        for place, value in state.items():
            if not place.is_variable or place not in self._names:
                self._journal.will_change(place.holder)
            place.set(value)

    def forget_unneeded(self) -> None:
        for place in self._unneeded:
            place.set(_STALE)

    def names(self) -> list[str | Allocation]:
        """Of what `pack` gives."""
        paths = [path for path, _, _ in self.leaves(dict.fromkeys(self.forms, ANYTHING))]
        paths += [link[0] for link, has_flag in self.links.items() if has_flag]
        return [*(path[0].name for path in paths), *self.written]
