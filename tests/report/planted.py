"""Dynamo back ends with one fault each. They need no C++ compiler, so tests of replay are quick."""

from dtfuzz.results.finding import Setup

BACKENDS = """\
import os
import time

import torch


def register(name, fault):
    def backend(graph, example_inputs):
        return lambda *args: fault(graph, *args)

    torch._dynamo.register_backend(backend, name=name)


def each(change):
    return lambda graph, *args: [change(output) for output in graph(*args)]


def forgiving(graph, *args):
    return [torch.zeros(2)]


def touches_input(graph, *args):
    outputs = graph(*args)
    args[0].add_(1)
    return outputs


calls = []


def remembers(graph, *args):
    calls.append(args)
    return [output + (len(calls) > 1) for output in graph(*args)]


register("plus_one", each(lambda x: x + 1))
register("alone", each(lambda x: x + (torch.get_num_threads() == 1)))
register("negates", each(lambda x: -x))
register("widens", each(lambda x: x.double()))
register("unsqueezes", each(lambda x: x[None]))
register("spreads", each(lambda x: x.repeat_interleave(2)[::2]))
register("steeper", each(lambda x: 2 * x - x.detach()))
register("raises", each(lambda x: 1 / 0))
register("aborts", each(lambda x: os.abort()))
register("hangs", each(lambda x: time.sleep(600)))
register("forgiving", forgiving)
register("touches_input", touches_input)
register("remembers", remembers)
"""
PLANTED = Setup("planted.py", BACKENDS)
