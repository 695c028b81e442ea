"""Generated programs for tests."""

from dtfuzz.capture.observe import Subject
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.orders import realise
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.inputs import runnable
from dtfuzz.program.scope import make_scope


def ops_scope(*flags, **narrowing):
    return make_scope(*flags, **{"programs": ["ops"]} | narrowing)


def programs(count, **narrowing):
    scope = ops_scope(**narrowing)
    return [realise(ProgramRequest(seed), scope, Guide(scope, None)) for seed in range(count)]


def blind_programs(seed, count):
    scope = ops_scope()
    return [
        realise(ProgramRequest(graph_seed(seed, n)), scope, Guide(scope, None))
        for n in range(count)
    ]


def subject_of(program, sets):
    return Subject(
        runnable.load(program, "cpu"),
        lambda n: runnable.arguments(program, "cpu", sets[n]),
        program.random_incoming_grad,
    )
