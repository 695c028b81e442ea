"""Run many searches side by side, so that their compilations share each C++ build.

A search is a generator. It yields a batch of questions, such as programs to try, and is sent their
answers. It never calls the compiler itself, so it needs no torch and a test can answer for it.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Sequence
from typing import TypeVar

Q = TypeVar("Q")
A = TypeVar("A")
T = TypeVar("T")
Subject = TypeVar("Subject")
Search = Generator[Sequence[Q], list[A], T]


def run_together(
    searches: Sequence[Search[Q, A, T]],
    answer: Callable[[list[Q]], list[A]],
    key: Callable[[Q], Hashable],
) -> list[T]:
    """Return each search's result. `answer` gets each round's questions in one batch.

    Questions with the same `key` are asked once, so a search may repeat one at no cost.
    """
    known: dict[Hashable, A] = {}
    results: dict[int, T] = {}
    asked: dict[int, list[Hashable] | None] = dict.fromkeys(range(len(searches)))
    while asked:
        wanted: dict[Hashable, Q] = {}
        for n, keys in list(asked.items()):
            try:
                search = searches[n]
                questions = next(search) if keys is None else search.send([known[k] for k in keys])
            except StopIteration as finished:
                results[n] = finished.value
                del asked[n]
                continue
            asked[n] = keys = list(map(key, questions))
            wanted |= {k: q for k, q in zip(keys, questions, strict=True) if k not in known}
        if wanted:
            known.update(zip(wanted, answer(list(wanted.values())), strict=True))
    return [results[n] for n in range(len(searches))]


def about(subject: Subject, search: Search[Q, A, T]) -> Search[tuple[Subject, Q], A, T]:
    """The same search, with each question paired with the subject that it is about."""
    try:
        questions = next(search)
        while True:
            questions = search.send((yield [(subject, question) for question in questions]))
    except StopIteration as finished:
        result: T = finished.value
        return result
